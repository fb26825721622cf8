"""The shortest vector that meets linear constraints: the form that any convex QP can take."""

import numpy as np
import scipy.optimize

from mbrl.core.errors import Array, NumericalError

NEAR = 0.2  # of the distance to the furthest half-space


def least_distance(matrix: Array, low: Array, high: Array, softness: Array) -> tuple[Array, Array]:
    """Minimise ½ |v|² + ½ |e|² subject to low ≤ matrix v + softness e ≤ high.

    `matrix` is (k, d) and the others are (k,). A row with softness 0 is hard, and a bound may be
    infinite. Returns v (d,) and the multipliers y (k,), with v = matrixᵀ y.

    The dual is a non-negative least-squares problem, which an active-set method solves exactly.
    Reference: Lawson and Hanson, "Solving Least Squares Problems", chapter 23.
    """
    k, d = matrix.shape
    if (low <= 0).all() and (high >= 0).all():
        return np.zeros(d), np.zeros(k)
    gain = np.tile(1 / np.sqrt(np.square(matrix).sum(1) + softness**2).clip(1e-150), 2)
    needs = np.concatenate([low, -high]) * gain  # how far each side's half-space is
    size = needs.max()  # v is at least this long, and is most exact when near 1
    if not 0 < size < np.inf:
        raise NumericalError("the constraints aren't finite")
    # Most sides are too far to matter, so they join the problem only once they are passed.
    working = needs > -NEAR * size
    while True:
        multipliers = _dual(matrix, softness, np.flatnonzero(working), gain, needs / size) * size
        v = multipliers @ matrix
        values = matrix @ v + softness**2 * multipliers
        excess = needs - np.concatenate([values, -values]) * gain
        if not (excess[~working] > 0).any():
            return v, multipliers
        working |= excess > -NEAR * size


def _dual(matrix: Array, softness: Array, sides: np.ndarray, gain: Array, needs: Array) -> Array:
    """The multipliers (k,) under these of the 2 k `sides` alone."""
    k = len(matrix)
    rows, gains = sides % k, np.where(sides < k, 1, -1) * gain[sides]
    soft = np.unique(rows[softness[rows] > 0])
    columns = np.hstack([matrix[rows], (rows[:, None] == soft) * softness[soft]])
    system = np.vstack([columns.T * gains, needs[sides]])
    try:
        weights, residual = scipy.optimize.nnls(system, np.eye(1, len(system), len(system) - 1)[0])
    except (RuntimeError, ValueError) as error:
        raise NumericalError(f"the constraints can't be solved ({error})") from error
    if residual < 1e-10:
        raise NumericalError("the hard constraints contradict each other")
    return np.bincount(rows, weights * gains, k) / residual**2
