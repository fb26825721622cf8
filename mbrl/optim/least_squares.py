"""Linear least squares inside bounds: minimise ‖Ax − b‖² over low ≤ x ≤ high."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.optim.base import Bounds, Result


@dataclass(frozen=True)
class Squares:
    """The objective ‖Ax − b‖², with A the `matrix` (n, d) and b the `target` (n,)."""

    matrix: Array
    target: Array

    @classmethod
    def from_gram(cls, gram: Array) -> Self:
        """The same objective in d + 1 rows, from MᵀM (d + 1, d + 1) for M = [A, −b]."""
        # Equilibrated, lest the rounding of a large column swamp a small one.
        size = np.sqrt(np.diag(gram).clip(1e-300))
        values, vectors = np.linalg.eigh(gram / size / size[:, None])
        root = np.sqrt(values.clip(0))[:, None] * vectors.T * size
        return cls(root[:, :-1], -root[:, -1])

    def __call__(self, x: Array) -> float:
        return float(np.sum((self.matrix @ x - self.target) ** 2))


@dataclass(frozen=True)
class BoundedLeastSquares:
    """SciPy's active-set method (Stark and Parker, Computational Statistics 1995).

    The result is the minimum inside the bounds, which the clipped free minimum is not: when one
    variable meets its bound, the others make up for it. Bounds may be infinite.
    """

    tolerance: float = 1e-12

    def minimize(self, objective: Squares, start: Array, bounds: Bounds | None = None) -> Result:
        low, high = (-np.inf, np.inf) if bounds is None else bounds
        matrix, target = objective.matrix, objective.target
        if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
            message = "the objective isn't finite"
            return Result(np.clip(start, low, high), np.inf, "failed", 0, message)
        size = np.abs(matrix).max() or 1.0  # the solver's tolerance is absolute
        outcome = scipy.optimize.lsq_linear(
            matrix / size,
            target / size,
            (low, high),
            method="bvls",
            tol=self.tolerance,
            max_iter=10 * len(start),
        )
        x = np.clip(outcome.x, low, high)
        status = "converged" if outcome.success else "budget"
        return Result(x, objective(x), status, outcome.nit, outcome.message)  # type: ignore[arg-type]
