"""The shortest vector that meets linear constraints: the form that any convex QP can take."""

import numpy as np
import scipy.optimize

from mbrl.core.errors import Array, NumericalError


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
    rows = np.hstack([matrix, np.diag(softness)[:, softness > 0]])
    rows, needs = np.vstack([rows, -rows]), np.concatenate([low, -high])
    gain = np.where(needs > -np.inf, 1 / np.sqrt(np.square(rows).sum(1)).clip(1e-150), 0)
    needs = np.where(gain > 0, needs, 0) * gain
    size = needs.max()  # v is at least this long, and is most exact when near 1
    system = np.vstack([rows.T * gain, needs / size])
    try:
        weights, residual = scipy.optimize.nnls(system, np.eye(1, len(system), len(rows.T))[0])
    except (RuntimeError, ValueError) as error:
        raise NumericalError(f"the constraints can't be solved ({error})") from error
    if residual < 1e-10:
        raise NumericalError("the hard constraints contradict each other")
    weights *= gain * size / residual**2
    multipliers = weights[:k] - weights[k:]
    return multipliers @ matrix, multipliers
