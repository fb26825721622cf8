"""Scenery for PyBullet's own renderer, made of coloured convex pieces."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.shapes import hull_faces

Part = tuple[ArrayLike, Sequence[Array]]
"""An RGB colour in [0, 1], and the corners (n, 3) of each convex piece of that colour [m]."""


def make_shapes(world: World, parts: Sequence[Part]) -> list[int]:
    """A visual shape for each part. PyBullet never frees one, so keep them for reuse."""
    return [
        world.add_mesh(*hull_faces(pieces), rgbaColor=[*np.asarray(colour), 1])
        for colour, pieces in parts
    ]


def add_solid(world: World, shapes: Sequence[int]) -> int:
    """Add one body that can be seen but not touched, with a link for each shape."""
    return world.add_body(len(shapes), linkVisualShapeIndices=shapes)


def place(world: World, body: int, x: float, y: float, heading: float) -> None:
    """Stand a body on the ground, turned by `heading` [rad]."""
    turn = world.getQuaternionFromEuler([0, 0, heading])
    world.resetBasePositionAndOrientation(body, [x, y, 0], turn)
