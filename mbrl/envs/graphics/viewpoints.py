"""Pairs of views of random objects, with the true correspondences, to train a pose network."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.envs.graphics.camera import Camera, downwards
from mbrl.envs.graphics.raster import Light, Mesh, Placed, View, draw
from mbrl.envs.graphics.shapes import block, floor, hull_faces, random_shape
from mbrl.envs.graphics.textures import WOOD, dead_leaves, random_texture

GOAL, IMAGE, CELL = 48, 64, 4  # the sides of the two views, and of a labelled cell [pixels]
TURN, ZOOM, TILT = 0.2, 0.18, 0.5  # the most between the views [rad, log]; from upright [rad]
STOCK = 500  # shapes, and textures, that are made once and then combined


class Pairs(NamedTuple):
    """n goal views of an object near their middle, each with an image of it from elsewhere.

    Attributes:
        goals: (n, 48, 48, 3) uint8.
        images: (n, 64, 64, 3) uint8.
        goal_solids, image_solids: (n, side, side) bool: where anything stands on the table.
        masks: (n, 12, 12) the share of each cell of the goal that the object covers,
        visible: and the share that the image shows too.
        targets: (n, 12, 12, 2) where each cell is in the image: (x, y) from its middle [pixels].
    """

    goals: np.ndarray
    images: np.ndarray
    goal_solids: np.ndarray
    image_solids: np.ndarray
    masks: np.ndarray
    visible: np.ndarray
    targets: np.ndarray


def random_pairs(count: int, seed: int, *, randomised: bool) -> Pairs:
    """A seed gives the same objects and viewpoints, whether `randomised` or not.

    Args:
        randomised: whether each pair has its own tabletop, and each view its own light.
            Otherwise all share one patterned tabletop, in one light. Both have clutter.
    """
    rng, looks = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    stock = _Stock(rng, min(count + 4, STOCK))
    pairs: list[np.ndarray] = []
    wood = (random_texture(np.random.default_rng(0)) + np.array(WOOD, np.float32)) / 2
    for i in range(count):
        report("Drawing random objects", i / count)
        meshes, radius, height = stock.thing(rng)
        pitch = radius / rng.uniform(12, 27)  # [m/pixel]
        first = _camera(rng, height, pitch, GOAL, 5, yaw := rng.uniform(0, 2 * np.pi))
        zoom, turn = np.exp(rng.uniform(-ZOOM, ZOOM)), rng.uniform(-TURN, TURN)
        cameras = [first, _camera(rng, height, pitch * zoom, IMAGE, 14, yaw + turn)]
        top = Mesh(floor(), wood, 0.2)
        if randomised:
            top = Mesh(floor(), stock.texture(looks), pitch * np.exp(looks.uniform(3.5, 6)))
        views = []
        for camera, side in zip(cameras, (GOAL, IMAGE), strict=True):
            scene = [Placed(mesh, np.zeros(3), np.eye(3), 1) for mesh in meshes]
            scene += stock.clutter(looks, meshes, radius)
            scene.append(Placed(top, np.r_[looks.uniform(-1, 1, 2), 0], _any_yaw(looks), 0))
            views.append(draw(scene, camera, side, side, _light(looks) if randomised else None, 2))
        solids = [view.bodies > 0 for view in views]
        row = [views[0].image, views[1].image, *solids, *_labels(cameras, views)]
        pairs = pairs or [np.empty((count, *part.shape), part.dtype) for part in row]
        for parts, part in zip(pairs, row, strict=True):
            parts[i] = part
    return Pairs(*pairs)


class _Stock:
    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.shapes = [[hull_faces([p])[0] for p in _shape(rng)] for _ in range(count)]
        self.textures = [(random_texture, dead_leaves)[i % 2](rng) for i in range(count)]

    def texture(self, rng: np.random.Generator) -> np.ndarray:
        """From a plain colour, through faint marks, to a bold pattern."""
        pattern = self.textures[rng.integers(len(self.textures))]
        colour = rng.uniform(0.03, 1) * (1 - rng.uniform(0, 1, 3) * rng.uniform(0, 1.3)).clip(0)
        boldness = np.float32(np.clip(rng.uniform(-0.2, 1.5), 0, 1))
        return boldness * pattern + (1 - boldness) * colour.astype(np.float32)

    def thing(self, rng: np.random.Generator) -> tuple[list[Mesh], float, float]:
        """An object's meshes, and its radius and height [m]."""
        pieces = self.shapes[rng.integers(len(self.shapes))]
        corners = np.vstack(pieces).reshape(-1, 3)
        texture, tile = self.texture(rng), rng.uniform(0.06, 0.25)
        meshes = [
            Mesh(faces, self.texture(rng) if rng.random() < 0.3 else texture, tile)
            for faces in pieces
        ]
        return meshes, np.hypot(*corners.T[:2]).max(), corners[:, 2].max()

    def clutter(self, rng: np.random.Generator, target: list[Mesh], radius: float) -> list[Placed]:
        """Things round the target. Some have its texture, and some its shape."""
        placed = []
        for _ in range(rng.integers(4)):
            meshes, reach, _ = self.thing(rng)
            if (kind := rng.random()) < 0.15:
                meshes = [Mesh(m.faces, target[0].texture, target[0].tile) for m in meshes]
            elif kind < 0.3:
                meshes, reach = [Mesh(m.faces, meshes[0].texture) for m in target], radius
            place = _any_yaw(rng)[:, 0] * (radius + reach) * rng.uniform(0.95, 1.5)
            axes = _any_yaw(rng)
            placed += [Placed(mesh, place, axes, 2) for mesh in meshes]
        return placed


def _shape(rng: np.random.Generator) -> list[Array]:
    """A lump, or a few joined limbs, or both, with its outline centred on the z axis."""
    limbs = rng.choice(4, p=[0.3, 0.2, 0.3, 0.2])
    pieces = random_shape(rng) if not limbs or rng.random() < 0.3 else []
    joint, axes, height = np.zeros(3), np.eye(3), rng.uniform(0.01, 0.045)
    for _ in range(limbs):
        length, width = rng.uniform([0.03, 0.012], [0.1, 0.045])
        top = height * rng.choice([1, rng.uniform(0.5, 1.5)])
        middle = length * rng.uniform(0, 0.45)
        pieces.append(block(middle, 0, 0, top, length, width) @ axes.T + joint)
        joint = joint + axes[:, 0] * (middle + length * rng.uniform(-0.5, 0.5))
        axes = _any_yaw(rng) if rng.random() < 0.5 else axes[:, [1, 0, 2]]
    corners = np.vstack(pieces)
    return [piece - (corners.min(0) + corners.max(0)) / 2 * [1, 1, 0] for piece in pieces]


def _any_yaw(rng: np.random.Generator) -> Array:
    cos, sin = np.cos(yaw := rng.uniform(0, 2 * np.pi)), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _camera(
    rng: np.random.Generator, height: float, pitch: float, side: int, aside: float, yaw: float
) -> Camera:
    """Looking down at the object, at `pitch` [m/pixel], up to `aside` [pixels] off its middle."""
    tilt = Rotation.from_rotvec(_any_yaw(rng)[:, 0] * rng.uniform(0, TILT)).as_matrix()
    axes = tilt @ downwards(yaw)
    distance = rng.uniform(0.15, 0.5)
    position = [0, 0, 0.7 * height] - axes @ [*pitch * rng.uniform(-aside, aside, 2), distance]
    return Camera(position, axes, np.degrees(2 * np.arctan(side * pitch / 2 / distance)))


def _light(rng: np.random.Generator) -> Light:
    brightness, direct = np.exp(rng.uniform(-0.5, 0.3)), rng.uniform(0.1, 0.75)
    tints = brightness * np.exp(rng.normal(0, 0.1, (2, 3)))
    position = rng.uniform([-1, -1, 0.7], [1, 1, 2]) * rng.uniform(0.4, 2)
    return Light(position, 1.2 * direct * tints[0], (1 - direct) * tints[1])


def _labels(cameras: list[Camera], views: list[View]) -> tuple[np.ndarray, ...]:
    """The last three parts of `Pairs`: each pixel of the object is carried over by its depth."""
    focals = GOAL / 2 / cameras[0].tangent, IMAGE / 2 / cameras[1].tangent
    pixels = np.indices((GOAL, GOAL)).T + 0.75 - GOAL / 2  # depth is of the last of 2 × 2 rays
    rays = np.dstack([pixels / focals[0], np.ones((GOAL, GOAL))]) * views[0].depth[..., None]
    points = cameras[1].locate(rays @ cameras[0].rotation.T + cameras[0].position)
    there = focals[1] * points[..., :2] / points[..., 2:]
    x, y = (there + IMAGE / 2).clip(0, IMAGE - 1).astype(int).transpose(2, 0, 1)
    mask = views[0].bodies == 1
    seen = mask & (points[..., 2] < views[1].depth[y, x] + 0.01) & (abs(there) < IMAGE / 2).all(2)

    def cells(values: np.ndarray) -> np.ndarray:
        return values.reshape(GOAL // CELL, CELL, GOAL // CELL, CELL, -1).mean((1, 3))

    flow = cells((there - pixels) * seen[..., None]) / cells(seen).clip(1e-6)
    labels = cells(mask)[..., 0], cells(seen)[..., 0], cells(pixels - 0.25) + flow
    return tuple(label.astype(np.float32) for label in labels)
