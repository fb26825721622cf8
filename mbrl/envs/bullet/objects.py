"""Things to put on a table: named shapes, random ones, and random textures."""

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.envs.bullet.solids import block, ring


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


def random_texture(rng: np.random.Generator, size: int = 64) -> np.ndarray:
    """(size, size, 3) float32 in [0, 1], which tiles: clouds, patches or grain in three colours."""
    frequency = np.fft.fftfreq(size, 1 / size)
    stretch = np.exp(rng.uniform(-1, 1))
    radius = np.hypot(frequency[:, None] * stretch, frequency[: size // 2 + 1] / stretch)
    gain = (1 + radius / rng.uniform(1, 4)) ** -rng.uniform(1.5, 3.5)
    fields = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((3, size, size))) * gain)
    fields = (fields - fields.mean((1, 2), keepdims=True)) / fields.std((1, 2), keepdims=True)
    shares = np.exp(fields * rng.uniform(0.5, 8))  # the sharper, the more like patches
    return (shares.T @ rng.uniform(0.05, 1, (3, 3)) / shares.sum(0).T[..., None]).astype(np.float32)
