"""Least squares on displacements in an image, of which many may be wrong."""

from dataclasses import dataclass

import numpy as np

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

    `information` (n, 2, 2) holds the inverse covariances. They are widened together if the median
    residual asks for it, and never narrowed. The prior on x has mean zero and precisions (k,).
    Without a `start` (k,), the first weights are equal.
    """
    size = design.shape[-1]
    prior = np.diag(np.full(size, 1e-12) if prior_precision is None else prior_precision)
    used = np.flatnonzero(information[:, 0, 0] + information[:, 1, 1] > 0)
    rows = matrix_root(information[used]) @ np.dstack([design[used], displacements[used]])
    rows = rows.reshape(-1, size + 1)
    x, weights, variance = start, np.ones(len(used)), 1.0
    for _ in range(ITERATIONS):
        if x is not None and len(used):
            squares = np.square(rows @ np.append(x, -1))
            squares = squares[::2] + squares[1::2]
            variance = max(np.partition(squares, len(used) // 2)[len(used) // 2], 1.0)
            weights = np.square((1 - squares / (CUTOFF**2 * variance)).clip(0))
        gram = (rows.T * weights.repeat(2)) @ rows / variance
        x = np.linalg.solve(gram[:-1, :-1] + prior, gram[:-1, -1]).astype(float)
    assert x is not None
    every = np.zeros(len(design))
    every[used] = weights
    return Fit(x, gram[:-1, :-1], np.linalg.inv(gram[:-1, :-1] + prior).astype(float), every)


def widened(information: Array, slack: float) -> Array:
    """The information (n, 2, 2) that is left once an error of `slack` [pixels] is added."""
    determinant, trace = _determinant(information), np.trace(information, axis1=1, axis2=2)
    scale = 1 + slack**2 * trace + slack**4 * determinant
    return (information + slack**2 * determinant[:, None, None] * np.eye(2)) / scale[:, None, None]


def matrix_root(matrices: Array) -> Array:
    """The symmetric square roots of 2 × 2 matrices, which may be singular."""
    root = np.sqrt(_determinant(matrices))[:, None, None]
    trace = np.trace(matrices, axis1=1, axis2=2)[:, None, None]
    return (matrices + root * np.eye(2)) / np.sqrt(trace + 2 * root + 1e-30)


def _determinant(matrices: Array) -> Array:
    return (matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2).clip(0)
