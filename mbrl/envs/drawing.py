"""Side views of carts and links, and views of bodies in space."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

Point = tuple[float, float]
SIZE = 400, 240  # [pixels]
FINE = 3  # drawn this much larger and then reduced, for smooth edges
CART, LINK, FORCE, GOAL = "#2a6fb0", "#e08a1e", "#c8453c", "#3a9a5c"
FAINT, INK = "#c5cad1", "#22262b"


class Sketch:
    """A picture that shows `reach` [m] above and below the origin. `centre` [m] pans it."""

    def __init__(self, reach: float, centre: float = 0.0) -> None:
        self.reach, self.centre = reach, centre
        self._image = Image.new("RGB", (FINE * SIZE[0], FINE * SIZE[1]), "white")
        self._pen = ImageDraw.Draw(self._image)
        self._zoom = 0.4 * self._image.height / reach

    @classmethod
    def of_cart(cls, reach: float, x: float, effort: float, stops: Sequence[float]) -> "Sketch":
        """A cart at `x` [m] on a rail, pushed with the share `effort` of its motor's force.

        At one of its `stops` [m] it touches a block.
        """
        sketch = cls(reach, x - np.clip(x, -1.5 * reach, 1.5 * reach))  # it follows a runaway cart
        sketch.line((x - 5 * reach, 0), (x + 5 * reach, 0), FAINT, 0.02)
        for mark in (round(2 * x / reach) + np.arange(-8, 9)) * reach / 2:
            sketch.line((mark, 0), (mark, -0.05 * reach), FAINT, 0.015)
        for stop, side in zip(stops, (-1, 1), strict=False):
            face = stop + side * 0.22 * reach
            sketch.line((face, 0), (face + side * 0.06 * reach, 0), INK, 0.3)
        sketch.goal((0, reach))
        sketch.line((x - 0.22 * reach, 0), (x + 0.22 * reach, 0), CART, 0.22)
        sketch.line((x, -0.2 * reach), (x + 0.6 * reach * effort, -0.2 * reach), FORCE, 0.04)
        return sketch

    def line(self, start: Point, end: Point, colour: str, width: float) -> None:
        """`width` is a share of the reach."""
        pixels = round(width * self.reach * self._zoom)
        self._pen.line([self._at(start), self._at(end)], colour, pixels)

    def goal(self, point: Point) -> None:
        radius = 0.11 * self.reach * self._zoom
        self._pen.circle(self._at(point), radius, outline=GOAL, width=2 * FINE)

    def link(self, joint: Point, length: float, angle: float) -> Point:
        """A rod at `angle` [rad] anticlockwise from hanging down. Returns its tip."""
        tip = joint[0] + length * np.sin(angle), joint[1] - length * np.cos(angle)
        self.rod(joint, tip)
        return tip

    def rod(self, joint: Point, tip: Point) -> None:
        self.line(joint, tip, LINK, 0.07)
        self._pen.circle(self._at(tip), 0.05 * self.reach * self._zoom, LINK)
        self._pen.circle(self._at(joint), 0.04 * self.reach * self._zoom, INK)

    def pixels(self) -> np.ndarray:
        """(height, width, 3) of uint8."""
        return np.array(self._image.reduce(FINE))

    def _at(self, point: Point) -> Point:
        width, height = self._image.size
        return width / 2 + self._zoom * (point[0] - self.centre), height / 2 - self._zoom * point[1]


class Scene(Sketch):
    """A view from aslant and above of the space round `centre` (3,), whose z axis is `up` (±1)."""

    def __init__(self, reach: float, centre: np.ndarray, up: int) -> None:
        super().__init__(reach)
        (side, ahead), (rise, level) = ((np.sin(a), np.cos(a)) for a in (0.5, 0.4))
        across, away = np.array([ahead, side * up, 0]), np.array([-side, ahead * up, 0])
        above = np.array([0, 0, up])
        self._middle = centre
        self._axes = np.array([across, level * above + rise * away, level * away - rise * above])

    def grid(self, spacing: float, colour: str) -> None:
        """The plane z = 0."""
        corner = spacing * np.round(self._middle[:2] / spacing)
        for offset in spacing * np.arange(-3, 4):
            line = np.array([(offset, -3 * spacing), (offset, 3 * spacing)])
            for ends in line, line[:, ::-1]:
                self.path(np.pad(corner + ends, [(0, 0), (0, 1)]), colour, 0.006)

    def path(self, points: np.ndarray, colour: str, width: float) -> None:
        self._pen.line(self._flat(points), colour, round(width * self.reach * self._zoom))

    def faces(self, faces: Sequence[tuple[np.ndarray, str]]) -> None:
        """Polygons (k, 3) with their colours. The nearer hide the further."""
        for points, colour in sorted(faces, key=lambda face: -face[0].mean(0) @ self._axes[2]):
            self._pen.polygon(self._flat(points), colour, INK, FINE // 2)

    def _flat(self, points: np.ndarray) -> list[Point]:
        return [self._at((x, y)) for x, y, _ in (points - self._middle) @ self._axes.T]
