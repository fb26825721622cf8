"""Objects as convex pieces, each given by its corners (n, 3) [m]. They need no mesh files."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from mbrl.core.errors import Array


def slab(x: float, y: float, z: float, length: float, width: float) -> Array:
    """The corners (4, 3) of a level rectangle round (x, y, z). Two of them span a block."""
    signs = np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
    return [x, y, z] + signs * [length / 2, width / 2, 0]


def block(x: float, y: float, bottom: float, top: float, length: float, width: float) -> Array:
    return np.vstack([slab(x, y, bottom, length, width), slab(x, y, top, length, width)])


def floor(x: float = 0.0, y: float = 0.0, side: float = 8.0) -> Array:
    """The two triangles (2, 3, 3) of a square on z = 0 that faces up."""
    return slab(x, y, 0, side, side)[[[0, 3, 2], [0, 2, 1]]]


def ring(z: float, radius: float, sides: int) -> Array:
    """The corners (sides, 3) of a level polygon round the z axis."""
    angles = np.arange(sides) * 2 * np.pi / sides
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(sides, z)])


def prism(radius: float, height: float, sides: int, taper: float = 1.0) -> Array:
    """The corners of an upright prism on z = 0, whose top is `taper` times as wide."""
    return np.vstack([ring(0, radius, sides), ring(height, radius * taper, sides)])


def bars(height: float, *rectangles: ArrayLike) -> list[Array]:
    """A block on z = 0 for each (x, y, length, width) [m]."""
    return [block(x, y, 0, height, *sides) for x, y, *sides in np.array(rectangles)]


SHAPES: dict[str, list[Array]] = {
    "cube": bars(0.04, (0, 0, 0.04, 0.04)),
    "disc": [prism(0.028, 0.03, 12)],
    "wedge": [prism(0.035, 0.03, 3)],
    "bar": bars(0.03, (0, 0, 0.12, 0.025)),
    "tee": bars(0.03, (0.025, 0, 0.024, 0.09), (-0.02, 0, 0.066, 0.024)),
    "ell": bars(0.03, (0, -0.015, 0.09, 0.024), (-0.033, 0.02, 0.024, 0.046)),
}
"""The convex pieces of each, standing on z = 0 with its centre of mass near the z axis [m]."""


def random_shape(rng: np.random.Generator, size: float = 0.06) -> list[Array]:
    """One to three convex pieces on z = 0, about `size` [m] across, and seldom symmetric."""
    pieces = []
    for i in range(rng.integers(1, 4)):
        piece = prism(0.5, 1, rng.choice([3, 4, 4, 5, 6, 12]), rng.uniform(0.7, 1))
        piece *= size * rng.uniform([0.6, 0.35, 0.3], [1.3, 0.8, 0.9]) * (0.7 if i else 1)
        angle = rng.uniform(0, 2 * np.pi)
        piece[:, :2] = piece[:, :2] @ [
            [np.cos(angle), np.sin(angle)],
            [-np.sin(angle), np.cos(angle)],
        ]
        piece[:, :2] += rng.uniform(-0.35, 0.35, 2) * size if i else 0
        pieces.append(piece)
    return pieces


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
