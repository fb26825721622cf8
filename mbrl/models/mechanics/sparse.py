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
    variance = variance.copy()
    for _ in range(sweeps):
        on = np.flatnonzero(variance)
        sd = np.sqrt(variance[on])
        precision = sd[:, None] * gram[np.ix_(on, on)] * sd
        covariance = np.linalg.inv(precision + np.diag(1 + 1e-12 * precision.diagonal()))
        mean, determined = sd * (covariance @ (sd * pull[on])), 1 - covariance.diagonal()
        new = (mean**2 / (price[on] * determined.clip(min=1e-9))).clip(max=BROAD)
        new = np.where((determined < UNDETERMINED) & (new < variance[on]), 0, new)
        variance[on] = np.where(np.broadcast_to(tuned, len(variance))[on], new, variance[on])
    return variance
