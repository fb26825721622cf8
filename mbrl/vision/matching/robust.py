"""Least squares on displacements in an image, of which many may be wrong."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from mbrl.core.errors import Array

ITERATIONS = 6
CUTOFF = 4.7  # of Tukey's biweight [standard deviations]


@dataclass(frozen=True)
class Fit:
    """The parameters `x` (k,), and what they rest on.

    Attributes:
        precision: (k, k), from the data alone.
        covariance: (k, k), with the prior.
        weights: (n,) from 1, for a displacement that fits, to 0 for an outlier.
    """

    x: Array
    precision: Array
    covariance: Array
    weights: Array


def robust_fit(
    design: Array,
    displacements: Array,
    information: Array,
    prior_precision: Array | None = None,
    start: Array | None = None,
) -> Fit:
    """Fit displacements (n, 2) ≈ design (n, 2, k) @ x by iteratively reweighted least squares.

    `information` (n, 2, 2) holds the inverse covariances. The covariances are scaled up together if
    the median residual asks for it, and never down. The prior on x has mean 0 and precisions (k,).
    Without a `start` (k,), the first weights are equal.
    """
    size = design.shape[-1]
    prior = np.diag(np.full(size, 1e-12) if prior_precision is None else prior_precision)
    used = np.flatnonzero(_trace(information) > 0)
    joined = np.concatenate([design, displacements[..., None]], axis=2)[used]
    rows = (matrix_root(information[used]) @ joined).T.reshape(size + 1, -1)  # all x, then all y
    x, weights, variance = start, np.ones(len(used)), 1.0
    for _ in range(ITERATIONS):
        if x is not None and len(used):
            errors = np.square(x @ rows[:-1] - rows[-1])
            squares = errors[: len(used)] + errors[len(used) :]
            variance = max(np.partition(squares, len(used) // 2)[len(used) // 2], 1.0)
            weights = np.square(np.maximum(1 - squares / (CUTOFF**2 * variance), 0))
        gram = (rows * np.concatenate([weights, weights])) @ rows.T / variance
        x = lapack.dgesv(gram[:-1, :-1] + prior, gram[:-1, -1])[2]  # a fifth of NumPy's overhead
    assert x is not None
    every = np.zeros(len(design))
    every[used] = weights
    return Fit(x, gram[:-1, :-1], np.linalg.inv(gram[:-1, :-1] + prior).astype(float), every)


def with_noise(information: Array, sd: float) -> Array:
    """The information (n, 2, 2) that is left once noise of `sd` [pixels] is added."""
    determinant, trace = _determinant(information), _trace(information)
    scale = 1 + sd**2 * trace + sd**4 * determinant
    return (information + sd**2 * determinant[:, None, None] * np.eye(2)) / scale[:, None, None]


def matrix_root(matrices: Array) -> Array:
    """The symmetric square roots of 2 × 2 matrices, which may be singular."""
    root = np.sqrt(_determinant(matrices))[:, None, None]
    trace = _trace(matrices)[:, None, None]
    return (matrices + root * np.eye(2)) / np.sqrt(trace + 2 * root + 1e-30)


def _determinant(matrices: Array) -> Array:
    return np.maximum(matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2, 0)


def _trace(matrices: Array) -> Array:
    return matrices[:, 0, 0] + matrices[:, 1, 1]
