"""Textures (height, width, 3), of float32 in [0, 1]."""

import numpy as np

WOOD = 0.8, 0.64, 0.45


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


def dead_leaves(rng: np.random.Generator, size: int = 64) -> np.ndarray:
    """A texture (size, size, 3) float32 of rectangles of all sizes, like print and patchwork."""
    palette = rng.uniform(0.02, 1, (rng.integers(2, 6), 3)).astype(np.float32)
    texture = np.tile(palette[0], (size, size, 1))
    for _ in range(int(np.exp(rng.uniform(1.5, 5)))):
        (top, left), (down, across) = rng.integers(size, size=2), size ** rng.uniform(0, 0.9, 2)
        texture[top : top + round(down), left : left + round(across)] = rng.choice(palette)
    return texture
