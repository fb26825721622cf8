"""Scenery made of convex pieces, so that scenes need no mesh files and draw fast."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from mbrl.core.errors import Array
from mbrl.envs.bullet.world import World

Part = tuple[ArrayLike, Sequence[Array]]
"""An RGB colour in [0, 1], and the corners (n, 3) of each convex piece of that colour [m]."""


def slab(x: float, y: float, z: float, length: float, width: float) -> Array:
    """The corners (4, 3) of a level rectangle round (x, y, z). Two of them span a block."""
    signs = np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
    return [x, y, z] + signs * [length / 2, width / 2, 0]


def block(x: float, y: float, bottom: float, top: float, length: float, width: float) -> Array:
    return np.vstack([slab(x, y, bottom, length, width), slab(x, y, top, length, width)])


def ring(z: float, radius: float, sides: int) -> Array:
    """The corners (sides, 3) of a level polygon round the z axis."""
    angles = np.arange(sides) * 2 * np.pi / sides
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(sides, z)])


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


def hull_faces(pieces: Sequence[Array]) -> tuple[Array, Array]:
    """The pieces' triangles (n, 3, 3), anticlockwise from outside, and their normals (n, 3)."""
    hulls = [ConvexHull(piece) for piece in pieces]
    faces = np.concatenate([hull.points[hull.simplices] for hull in hulls])
    normals = np.concatenate([hull.equations[:, :3] for hull in hulls])
    # Renderers drop faces whose corners run clockwise, and Qhull leaves the order to chance.
    winding = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0])
    inward = np.vecdot(winding, normals) < 0
    faces[inward] = faces[inward, ::-1]
    return faces, normals


def _shape(world: World, colour: ArrayLike, pieces: Sequence[Array]) -> int:
    faces, normals = hull_faces(pieces)
    return world.createVisualShape(
        world.GEOM_MESH,
        vertices=faces.reshape(-1, 3).tolist(),
        normals=normals.repeat(3, axis=0).tolist(),
        indices=list(range(3 * len(faces))),
        rgbaColor=[*np.asarray(colour), 1],
    )
