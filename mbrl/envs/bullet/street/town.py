"""A generated town: streets, houses, trees and their shadows. Lengths are in metres.

PyBullet draws what stands up. The ground is one painted map, which a homography takes into the
camera's view: that is several times faster than rasterising it, and free of jagged edges.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from mbrl.core.errors import Array
from mbrl.envs.bullet.solids import Part, add_solid, make_shapes
from mbrl.envs.bullet.street.traffic import KERB, PITCH
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.shapes import block, ring, slab

BLOCKS = 3  # on each side of the origin
EDGE = BLOCKS * PITCH
RESOLUTION = 7  # [pixels of the map per metre]
SHADE = 0.55  # the share of the light that reaches into a shadow
ROOFS = (0.6, 0.28, 0.2), (0.35, 0.37, 0.42), (0.45, 0.33, 0.25), (0.7, 0.68, 0.62)


class Town:
    """Builds itself in `world`, under a sun from a random direction."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world = world
        bearing, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(20, 30))
        self.sun = np.array([np.cos(bearing), np.sin(bearing), np.tan(elevation)])
        side = round(2 * EDGE * RESOLUTION)
        ground = Image.new("RGB", (side, side), (int(rng.integers(85, 115)),) * 3)
        light = Image.new("L", (side, side), 255)
        self._ground_pen, self._light_pen = ImageDraw.Draw(ground), ImageDraw.Draw(light)
        for i, j in itertools.product(range(-BLOCKS, BLOCKS), repeat=2):
            self._paint_block(i * PITCH, j * PITCH, rng)
            for a, b in itertools.product([-4.0, 4.0], repeat=2):
                self._build((i + 0.5) * PITCH + a, (j + 0.5) * PITCH + b, rng)
        stains = Image.fromarray(rng.integers(0, 256, (side // 8, side // 8), dtype=np.uint8))
        stains = stains.resize(ground.size, Image.Resampling.BILINEAR).convert("RGB")
        # The light rides along as the fourth band. Pillow would premultiply an alpha band.
        self._map = Image.merge("CMYK", [*Image.blend(ground, stains, 0.08).split(), light])
        self._last_building = world.getNumBodies() - 1

    def photograph(self, camera: Camera, size: int) -> np.ndarray:
        """The view (size, size, 3) of a camera that looks below the horizon."""
        image, bodies = self.world.capture(
            camera, size, size, lightDirection=self.sun, lightSpecularCoeff=0.0
        )
        ground = self._view_ground(camera, size)
        image = np.where((bodies < 0)[..., None], ground[..., :3], image)
        # Shadows fall on the ground and on whatever is added to the town, such as cars.
        light = np.where((bodies < 0) | (bodies > self._last_building), ground[..., 3], 255)
        return (image * light[..., None].astype(np.uint16) // 255).astype(np.uint8)

    def _view_ground(self, camera: Camera, size: int) -> np.ndarray:
        half = camera.tangent
        to_ray = camera.rotation @ [
            [2 * half / size, 0, -half],
            [0, 2 * half / size, -half],
            [0, 0, 1],
        ]
        x, y, z = RESOLUTION * (camera.position + np.array([EDGE, EDGE, 0]))
        homography = [[-z, 0, x], [0, -z, y], [0, 0, 1]] @ to_ray
        view = self._map.transform(
            (size, size),
            Image.Transform.PERSPECTIVE,
            (homography / homography[2, 2]).ravel()[:8].tolist(),
            Image.Resampling.BILINEAR,
            fillcolor=(95, 125, 75, 255),
        )
        return np.asarray(view)

    def _paint_block(self, x: float, y: float, rng: np.random.Generator) -> None:
        """The block that has a junction at its corner (x, y), and the streets along two sides."""

        def paint(colour: ArrayLike, a: float, b: float, length: float, width: float) -> None:
            corners = _on_map(slab(x + a, y + b, 0, length, width))
            self._ground_pen.polygon(corners, tuple(np.asarray(colour, dtype=int).tolist()))

        middle, inside, white = PITCH / 2, PITCH - 2 * KERB, (225, 225, 215)
        paint((172, 168, 160), middle, middle, inside, inside)
        paint(rng.uniform([70, 110, 55], [135, 145, 85]), middle, middle, inside - 3, inside - 3)
        for along in np.arange(KERB + 5, PITCH - KERB - 4, 4):
            paint(white, along, 0, 2, 0.1)
            paint(white, 0, along, 0.1, 2)
        for along, across in itertools.product([KERB + 1.5, PITCH - KERB - 1.5], range(-3, 4)):
            paint(white, along, across, 2, 0.35)
            paint(white, across, along, 0.35, 2)

    def _build(self, x: float, y: float, rng: np.random.Generator) -> None:
        parts = _house(x, y, rng) if rng.random() < 0.6 else _tree(x, y, rng)
        add_solid(self.world, make_shapes(self.world, parts))
        for piece in itertools.chain(*(pieces for _, pieces in parts)):
            cast = (piece - piece[:, 2:] * self.sun / self.sun[2])[:, :2]
            self._light_pen.polygon(_on_map(cast[ConvexHull(cast).vertices]), round(255 * SHADE))


def _house(x: float, y: float, rng: np.random.Generator) -> list[Part]:
    length, width, eaves = rng.uniform([4, 4, 2.2], [6, 6, 2.6])
    ridge = slab(
        x, y, eaves + rng.uniform(0.3, 0.9), *rng.permutation([0.8, 0.01]) * [length, width]
    )
    roof = np.vstack([slab(x, y, eaves, length + 0.4, width + 0.4), ridge])
    windows = [
        block(x, y, 0.9, 1.8, length + 0.05, 0.3 * width),
        block(x, y, 0.9, 1.8, 0.3 * length, width + 0.05),
    ]
    return [
        (rng.uniform(0.6, 0.95, 3), [block(x, y, 0, eaves, length, width)]),
        (ROOFS[rng.integers(len(ROOFS))], [roof]),
        ((0.15, 0.2, 0.28), windows),
    ]


def _tree(x: float, y: float, rng: np.random.Generator) -> list[Part]:
    radius, height = rng.uniform([1.3, 2.8], [2.1, 4.0])
    layers = [(0.3, 0.6), (0.6, 1.0), (1.0, 0.35)]
    crown = np.vstack([ring(z * height, r * radius, 6) for z, r in layers]) + np.array([x, y, 0])
    return [
        (rng.uniform([0.12, 0.35, 0.1], [0.3, 0.5, 0.2]), [crown]),
        ((0.35, 0.25, 0.15), [block(x, y, 0, 0.3 * height, 0.4, 0.4)]),
    ]


def _on_map(points: Array) -> list[float]:
    return (RESOLUTION * (points[:, :2] + EDGE)).ravel().tolist()
