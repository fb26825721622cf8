"""Least squares over many chains at once, in which each link is tied to the one before it.

For the rows z_t of a chain, whose first s columns are tied to the row before:

    minimise  Σₜ |residual(z_t)|² + tie · |step(z_t) − z_{t+1}[:s]|²

A path may break the ties while `tie` is still small, so any guess will do, and unstable steps
don't compound. The normal equations are banded: one LAPACK call solves every chain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from mbrl.core.errors import Array

TIES = 1e2, 1e5  # the first and the last iteration's


class Links(NamedTuple):
    """The problem, linearised at rows z (n, w)."""

    step: Array  # (n, s)
    jacobian: Array  # (n, s, w)
    cost: Array  # (n,): the squared residuals
    gradient: Array  # (n, w): half the cost's
    curvature: Array  # (n, w): half its Gauss-Newton Hessian, which is diagonal


@np.errstate(all="ignore")  # a step to non-finite values is refused like any other bad one
def solve_chains(
    linearise: Callable[[Array], Links], z: Array, chain: np.ndarray, iterations: int
) -> tuple[Array, Links, Array]:
    """Levenberg-Marquardt from rows `z` (n, w), where `chain` (n,) numbers each row's chain.

    Returns the rows, their links, and each chain's final value.
    """
    z, links, damping = z.copy(), linearise(z), np.ones(chain[-1] + 1)
    tied = np.append(chain[1:] == chain[:-1], False)[:, None]
    (n, s, w), columns = links.jacobian.shape, np.arange(z.shape[1])

    def gaps(z: Array, links: Links) -> Array:
        return np.where(tied, links.step - np.roll(z[:, :s], -1, axis=0), 0)

    def values(z: Array, links: Links, tie: float) -> Array:
        total = np.bincount(chain, links.cost + tie * np.square(gaps(z, links)).sum(1))
        return np.where(np.isfinite(total), total, np.inf)

    for tie in np.geomspace(*TIES, iterations):
        # Bounded entries keep one wild chain from spoiling the solve for the others.
        jacobian = tied[..., None] * np.nan_to_num(links.jacobian).clip(-1e3, 1e3)
        pull = tie * np.nan_to_num(gaps(z, links)).clip(-1e6, 1e6)
        gradient = links.gradient + np.einsum("nsw,ns->nw", jacobian, pull)
        gradient[1:, :s] -= pull[:-1]
        diagonal = links.curvature + damping[chain, None]
        diagonal[1:, :s] += tie * tied[:-1]
        blocks = np.zeros((n, w, 2 * w + s))
        blocks[..., :w], blocks[..., w : w + s] = tie * jacobian.mT @ jacobian, -tie * jacobian.mT
        blocks[:, columns, columns] += diagonal
        bands = blocks[:, columns[:, None], columns[:, None] + np.arange(w + s)].reshape(n * w, -1)
        shift = scipy.linalg.solveh_banded(
            bands.T, gradient.ravel(), lower=True, check_finite=False
        )

        tried = z - shift.reshape(n, w)
        tried_links = linearise(tried)
        better = values(tried, tried_links, tie) < values(z, links, tie)
        for old, new in zip((z, *links), (tried, *tried_links), strict=True):
            old[better[chain]] = new[better[chain]]
        damping = np.where(better, damping / 2, damping * 5).clip(0.01, 1e9)
    return z, links, values(z, links, TIES[1])
