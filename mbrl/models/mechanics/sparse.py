"""Sparse Bayesian least squares (Tipping, JMLR 2001), from its normal equations."""

from typing import Any

import numpy as np

from mbrl.core.errors import Array

BROAD = 10.0  # the largest prior variance of a weight
UNDETERMINED = 0.01  # a weight that the data has less say in than this is taken out


def posterior_root(gram: Array, variance: Array) -> tuple[Array, Array]:
    """Axes A (d, d) and curvatures c (d,), such that the covariance is A diag(1 / c) Aᵀ."""
    sd = np.sqrt(variance)
    curvatures, axes = np.linalg.eigh(sd[:, None] * gram * sd)
    return sd[:, None] * axes, curvatures.clip(min=0) + 1


def relevance(
    gram: Array, pull: Array, variance: Array, price: Array, sweeps: int, tuned: Any = True
) -> Array:
    """New prior variances (d,) for XᵀX = `gram` and Xᵀy = `pull`, by MacKay's fixed point.

    A weight's goes to 0 unless its squared standard score is above its `price` (d,). Only the
    `tuned` ones (d,) change.
    """
    variance, tuned = variance.copy(), np.full(len(variance), tuned)
    for _ in range(sweeps):
        (on,) = variance.nonzero()
        old, sd = variance[on], np.sqrt(variance[on])
        precision = sd[:, None] * gram[on][:, on] * sd
        precision.flat[:: len(on) + 1] += 1 + 1e-12 * precision.diagonal()
        covariance = np.linalg.inv(precision)
        mean, determined = sd * (covariance @ (sd * pull[on])), 1 - covariance.diagonal()
        new = np.minimum(mean**2 / (price[on] * np.maximum(determined, 1e-9)), BROAD)
        new[(determined < UNDETERMINED) & (new < old)] = 0
        variance[on] = np.where(tuned[on], new, old)
    return variance
