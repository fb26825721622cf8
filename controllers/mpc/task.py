"""The optimal control problem of one solve."""

from dataclasses import dataclass

from controllers.mpc.limits import PathLimits
from controllers.mpc.predictor import Predictor
from controllers.mpc.terminal import TerminalCost
from controllers.mpc.terms import Terms
from mbrl.core.errors import Array
from mbrl.optim.base import Result
from mbrl.optim.sqp import SQP, Constraints, PathProblem, Quadratic

TOLERANCE = 1e-3
ARM_TOLERANCE = 0.2  # an arm's last plan is close, and what is left of its cost is mostly noise


@dataclass(frozen=True)
class Task:
    """`guess` (H + 1, w) is the warm start: the last plan shifted on, unless it is `fresh`."""

    predictor: Predictor
    limits: PathLimits
    terms: Terms
    terminal: TerminalCost | None
    constraints: Constraints
    guess: Array
    fresh: bool
    last_action: Array | None
    unit: float  # of the cost
    deadline: float
    spare: int  # the control steps that pass without a solve before the next
    drift: Array  # (H, size): what a forecast of the context adds to each step

    def costs(self, paths: Array) -> Array:
        """Of each stage (..., T) of `paths` (..., T, w). The last includes the terminal cost."""
        costs = self.terms.values(paths)
        if self.terminal:
            costs[..., -1] += self.terminal.values(paths)
        return costs

    def refine(self, path: Array, iterations: int, *, tracking: bool = False) -> Result:
        """The nearest minimum to `path`, by SQP. While `tracking`, `path` is the last plan."""
        model = self.predictor
        parts = self._step, self._expand, model.scale, self.constraints, self._without_slopes
        problem = PathProblem(model.size, *parts)
        tolerance = ARM_TOLERANCE if model.is_arm and tracking else TOLERANCE
        solver = SQP(iterations, tolerance, self.deadline)
        return solver.minimize(problem, path.ravel(), self.limits.bounds(self.last_action))

    def _step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        after, jacobians = self.predictor.step(states, actions)
        return after + self.drift, jacobians

    def _without_slopes(self, path: Array) -> tuple[Array, float]:
        after = self.predictor.advance(path[:-1]) + self.drift
        return after, float(self.costs(path).sum()) / self.unit

    def _expand(self, path: Array) -> Quadratic:
        (value, gradients, hessians), size = self.terms.expand(path), self.predictor.size
        if self.terminal:
            rest, gradient, hessian = self.terminal.expand(path)
            value += rest
            gradients[-1, :size] += gradient
            hessians[-1, :size, :size] += hessian
        return Quadratic(value / self.unit, gradients / self.unit, hessians / self.unit)
