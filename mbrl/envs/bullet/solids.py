"""Scenery made of convex pieces, so that scenes need no mesh files and draw fast."""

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
    return [_shape(world, *part) for part in parts]


def add_solid(world: World, shapes: Sequence[int]) -> int:
    """Add one body that can be seen but not touched, with a link for each shape."""
    links = len(shapes)
    origins, unturned = [[0, 0, 0]] * links, [[0, 0, 0, 1]] * links
    return world.createMultiBody(
        linkVisualShapeIndices=shapes,
        linkCollisionShapeIndices=[-1] * links,
        linkMasses=[0] * links,
        linkPositions=origins,
        linkOrientations=unturned,
        linkInertialFramePositions=origins,
        linkInertialFrameOrientations=unturned,
        linkParentIndices=[0] * links,
        linkJointTypes=[world.JOINT_FIXED] * links,
        linkJointAxis=[[0, 0, 1]] * links,
    )


def place(world: World, body: int, x: float, y: float, heading: float) -> None:
    """Stand a body on the ground, turned by `heading` [rad]."""
    turn = world.getQuaternionFromEuler([0, 0, heading])
    world.resetBasePositionAndOrientation(body, [x, y, 0], turn)


def _shape(world: World, colour: ArrayLike, pieces: Sequence[Array]) -> int:
    faces, normals = hull_faces(pieces)
    return world.createVisualShape(
        world.GEOM_MESH,
        vertices=faces.reshape(-1, 3).tolist(),
        normals=normals.repeat(3, axis=0).tolist(),
        indices=list(range(3 * len(faces))),
        rgbaColor=[*np.asarray(colour), 1],
    )
