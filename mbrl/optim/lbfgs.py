"""Quasi-Newton minimisation of a smooth, deterministic objective."""

from dataclasses import dataclass

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.optim.base import Bounds, Differentiable, Result


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B. It stops when a step gains less than `tolerance` of the value."""

    iterations: int = 100
    tolerance: float = 1e-9

    def minimize(
        self, objective: Differentiable, start: Array, bounds: Bounds | None = None
    ) -> Result:
        start = start if bounds is None else np.clip(start, *bounds)
        best_x, best = start, np.inf

        def guarded(x: Array) -> tuple[float, Array]:
            nonlocal best_x, best
            value, gradient = objective(x)
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                # The line search backs away from a high value, but gives up at an infinite one.
                return best + abs(best) + 1, np.zeros_like(x)
            if value < best:
                best_x, best = x.copy(), value
            return value, gradient

        outcome = scipy.optimize.minimize(
            guarded,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=None if bounds is None else scipy.optimize.Bounds(*bounds),
            options={"maxiter": self.iterations, "ftol": self.tolerance, "maxcor": 20},
        )
        if not np.isfinite(best):
            return Result(start, np.inf, "failed", 0, "the objective isn't finite at the start")
        status = "converged" if outcome.success else "budget"
        return Result(best_x, best, status, outcome.nit, outcome.message)  # type: ignore[arg-type]
