"""The problem that one solve is given."""

from dataclasses import dataclass

from controllers.mpc.limits import PathLimits
from controllers.mpc.predictor import Predictor
from controllers.mpc.terminal import TerminalCost
from controllers.mpc.terms import Terms
from mbrl.core.errors import Array
from mbrl.optim.base import Result
from mbrl.optim.sqp import SQP, Constraints, PathProblem, Quadratic

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Task:
    """`guess` (H + 1, w) is the last plan moved on, unless it is `fresh`."""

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

    def costs(self, paths: Array) -> Array:
        """Of each stage (..., T) of `paths` (..., T, w). The last includes the terminal cost."""
        costs = self.terms.values(paths)
        if self.terminal:
            costs[..., -1] += self.terminal.values(paths)
        return costs

    def refine(self, path: Array, iterations: int) -> Result:
        """The nearest minimum to `path`, by SQP."""
        model = self.predictor
        problem = PathProblem(model.size, model.step, self._expand, model.scale, self.constraints)
        solver = SQP(iterations, TOLERANCE, self.deadline)
        return solver.minimize(problem, path.ravel(), self.limits.bounds(self.last_action))

    def _expand(self, path: Array) -> Quadratic:
        (value, gradients, hessians), size = self.terms.expand(path), self.predictor.size
        if self.terminal:
            rest, gradient, hessian = self.terminal.expand(path)
            value += rest
            gradients[-1, :size] += gradient
            hessians[-1, :size, :size] += hessian
        return Quadratic(value / self.unit, gradients / self.unit, hessians / self.unit)
