"""The terminal cost: what LQR at the goal would still pay after a plan's last stage.

With it, a short plan on a linear plant begins as an endless one does.
Reference: Rawlings, Mayne and Diehl, "Model Predictive Control", 2017, section 2.5.
"""

from dataclasses import dataclass

import numpy as np

from controllers.mpc.predictor import Predictor
from controllers.mpc.targets import Targets
from controllers.mpc.timing import Timing
from mbrl.core.errors import Array
from mbrl.optim import riccati
from mbrl.optim.sqp import RIDGE
from mbrl.system.space import StateSpace

HORIZONS, MOST_STAGES = 10, 10_000  # the natural horizons that stand for an endless one
MOVED = 0.05  # of a state's scale: the model is linearised again at a goal that has moved so far
ARM_MOVED = 0.4  # the same for an arm, whose inertia changes slowly with its pose


@dataclass(frozen=True)
class TerminalCost:
    """c log(1 + eᵀ P e / c), for the error e of an extended state from `goal` (size,).

    P is the `matrix`. A cost that levels off has a finite `knee` c, since LQR overrates what it
    costs to be far away. An infinite one leaves eᵀ P e.
    """

    space: StateSpace
    goal: Array
    matrix: Array
    knee: float

    def values(self, paths: Array) -> Array:
        """(...,) at the ends of `paths` (..., T, w)."""
        errors = self.space.difference(paths[..., -1, : len(self.goal)], self.goal)
        return self._levelled(((errors @ self.matrix) * errors).sum(-1))

    def expand(self, path: Array) -> tuple[float, Array, Array]:
        """The value, the gradient (size,), and the Hessian of a parabola that lies above it."""
        error = self.space.difference(path[-1, : len(self.goal)], self.goal)
        square = error @ self.matrix @ error
        hessian = 2 * self.matrix / (1 + square / self.knee)
        return float(self._levelled(square)), hessian @ error, hessian

    def _levelled(self, square: Array) -> Array:
        return square if self.knee == np.inf else self.knee * np.log1p(square / self.knee)


class CostToGo:
    """Finds the `TerminalCost` of a built-in cost, at a goal that may move."""

    def __init__(self, predictor: Predictor, targets: Targets, timing: Timing) -> None:
        stages, weights = timing.natural / timing.stride, targets.weights / (1 + targets.saturating)
        levels_off = targets.saturating or predictor.space.select(weights, 0).any()
        self._weights, self._knee = weights, targets.typical * stages if levels_off else np.inf
        self._unit = float(weights.max()) or 1.0
        self._stages = min(round(HORIZONS * stages) + 1, MOST_STAGES)
        self._known: tuple[Predictor, Array, Array] | None = None

    def at(self, predictor: Predictor, rest: Array) -> TerminalCost | None:
        """At the equilibrium `rest` (w,). `None` where no action can keep the cost finite."""
        known, size, space = self._known, predictor.size, predictor.state_space
        moved = (ARM_MOVED if predictor.is_arm else MOVED) * predictor.scale
        if known is None or known[0] is not predictor or (abs(rest - known[1]) > moved).any():
            self._known = known = predictor, rest, self._matrix(predictor, rest)
        if not abs(known[2]).max() < riccati.CEILING / 10:
            return None
        return TerminalCost(space, rest[:size], self._unit * known[2], self._knee)

    def _matrix(self, predictor: Predictor, rest: Array) -> Array:
        """P, less the last stage's own cost, in units of the largest weight."""
        size, weights = predictor.size, self._weights / self._unit
        jacobian = predictor.step(rest[None, :size], rest[None, size:])[1]
        weights[size:] += RIDGE / predictor.scale[size:] ** 2
        value = riccati.lqr(jacobian.repeat(self._stages, 0), np.diag(weights))[1]
        return value - np.diag(weights[:size])
