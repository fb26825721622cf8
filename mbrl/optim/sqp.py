"""Nonlinear programs along a path, by Gauss-Newton SQP with multiple shooting.

    minimise  cost(z₀, …, z_T₋₁)   over zₜ = (sₜ, uₜ),   with s₀ given and sₜ₊₁ = step(sₜ, uₜ)

and under constraints. The states are unknowns too, so one batched call linearises every
step, and a start needn't obey the steps. Reference: Bock and Plitt, IFAC 1984.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from mbrl.core.errors import Array, NumericalError
from mbrl.optim import riccati
from mbrl.optim.base import Bounds, Result
from mbrl.optim.least_distance import least_distance

RIDGE = 1e-11  # on the actions: keeps the step unique where the cost doesn't care
LEAST_DAMPING = 1e-8  # below this it is dropped
STEP_LENGTHS = (1.0, 0.4, 0.1, 0.02)


class Quadratic(NamedTuple):
    """A cost near a path: its value, gradient (T, w) and positive semidefinite Hessians."""

    value: float
    gradients: Array
    hessians: Array  # (T, w, w)


class Curved(Protocol):
    """r nonlinear functions of a flat path."""

    def values(self, x: Array) -> Array:
        """(..., r) for flat paths (..., T w)."""

    def slopes(self, x: Array) -> csr_array:
        """(r, T w) at one."""


@dataclass(frozen=True)
class Constraints:
    """low ≤ matrix x ≤ high, for the flat path x. An excess e costs ½ (e / softness)².

    A row with softness 0 is hard, and the start must meet it. Any `curved` rows follow the matrix's
    own, and are soft.
    """

    matrix: csr_array  # (k, T w)
    low: Array
    high: Array
    softness: Array
    curved: Curved | None = None

    def values(self, x: Array) -> Array:
        """Of the rows, for flat paths (T w,) or (batch, T w)."""
        if not len(self.low):
            return x[..., :0]
        values = (self.matrix @ x.T).T
        return np.concatenate([values, self.curved.values(x)], -1) if self.curved else values

    def penalty(self, x: Array) -> Array:
        """(...,) for the same."""
        if not len(self.low):
            return np.zeros(x.shape[:-1])
        values = self.values(x)
        excess = np.maximum(np.maximum(self.low - values, values - self.high), 0) * self._stiffness
        return np.vecdot(excess, excess) / 2

    @cached_property
    def _stiffness(self) -> Array:
        return 1 / np.where(self.softness > 0, self.softness, np.inf)

    def linearised(self, x: Array) -> "Constraints":
        """With the curved rows' tangents at `x` in the matrix."""
        if self.curved is None:
            return self
        matrix = vstack([self.matrix, self.curved.slopes(x)], format="csr")
        offset = self.values(x) - matrix @ x
        return Constraints(matrix, self.low - offset, self.high - offset, self.softness)


@dataclass(frozen=True)
class PathProblem:
    """An objective on paths (T, w), whose rows hold a state and then an action.

    Attributes:
        size: of a state.
        step: states (b, size) and actions to the next states and the Jacobians (b, size, w).
        cost: in a unit in which a bad stage costs about 1.
        scale: (w,) the size of a large change in each entry of a row.
        without_slopes: from a path to its next states and its cost, for the line search.
    """

    size: int
    step: Callable[[Array, Array], tuple[Array, Array]]
    cost: Callable[[Array], Quadratic]
    scale: Array
    constraints: Constraints
    without_slopes: Callable[[Array], tuple[Array, float]] | None = None


class _Point(NamedTuple):
    path: Array
    value: float  # with the constraints' penalty
    defects: Array  # (T − 1, size): where each step leads, less where the path goes
    slopes: tuple[Array, Quadratic] | None  # the Jacobians and the cost

    def merit(self, weights: Array) -> float:
        """The exact ℓ₁ penalty function, for these `weights` on the defects."""
        merit = self.value + float(np.vdot(weights, abs(self.defects)))
        return merit if math.isfinite(merit) else math.inf


@dataclass(frozen=True)
class SQP:
    """Takes a flat path to start from, whose first state stays. Bounds are for its actions.

    It stops when a step gains less than `tolerance` of the value, or just what was predicted. At
    `deadline`, a reading of `time.perf_counter`, it fails with the best path so far.
    """

    iterations: int = 50
    tolerance: float = 1e-9
    deadline: float = math.inf

    @np.errstate(all="ignore")  # a path that diverges has an infinite merit, and is refused
    def minimize(
        self, objective: PathProblem, start: Array, bounds: Bounds | None = None
    ) -> Result:
        low, high = bounds or (np.full(len(start), -np.inf), np.full(len(start), np.inf))
        point = _evaluate(objective, start.clip(low, high))
        weights, damping = np.zeros(point.defects.shape), 0.0
        if point.merit(weights) == math.inf:
            message = "the model or the cost isn't finite"
            return Result(point.path.ravel(), math.inf, "failed", 0, message)

        for iteration in range(1, self.iterations + 1):
            x = point.path.ravel()
            point = point if point.slopes else _evaluate(objective, x)
            try:
                move, predicted, costates = _direction(objective, point, (low, high), damping)
            except NumericalError as error:
                if damping >= 1 or iteration == self.iterations:
                    return Result(x, point.merit(weights), "failed", iteration, str(error))
                damping = max(100 * damping, 1e-2)  # a flat cost may be all that is wrong
                continue
            weights = np.maximum(1.1 * abs(costates), weights / 2)
            merit = point.merit(weights)
            gain, small = merit - predicted, self.tolerance * abs(merit) + 1e-14
            for alpha in STEP_LENGTHS:
                tried = _without_slopes(objective, (x + alpha * move).clip(low, high))
                if (reached := tried.merit(weights)) <= merit - 0.05 * alpha * gain + 1e-14:
                    point, merit = tried, reached
                    break
            if time.perf_counter() > self.deadline:
                return Result(point.path.ravel(), merit, "failed", iteration, "it ran out of time")
            if gain < small or (not damping and abs(merit - predicted) < small):
                return Result(point.path.ravel(), merit, "converged", iteration)
            if alpha == 1:
                damping = damping / 4 if damping > LEAST_DAMPING else 0.0
            else:  # about as much as would have shortened the step by that factor
                length = np.square(move.reshape(point.path.shape) / objective.scale).sum()
                damping = max(2 * damping, 0.3 * gain / length / alpha)
        return Result(point.path.ravel(), point.merit(weights), "budget", self.iterations)


def _evaluate(problem: PathProblem, x: Array) -> _Point:
    path, size = x.reshape(-1, len(problem.scale)), problem.size
    after, jacobians = problem.step(path[:-1, :size], path[:-1, size:])
    cost = problem.cost(path)
    value = cost.value + float(problem.constraints.penalty(x))
    return _Point(path, value, after - path[1:, :size], (jacobians, cost))


def _without_slopes(problem: PathProblem, x: Array) -> _Point:
    if problem.without_slopes is None:
        return _evaluate(problem, x)
    after, cost = problem.without_slopes(path := x.reshape(-1, len(problem.scale)))
    value = cost + float(problem.constraints.penalty(x))
    return _Point(path, value, after - path[1:, : problem.size], None)


def _direction(
    problem: PathProblem, point: _Point, bounds: Bounds, damping: float
) -> tuple[Array, float, Array]:
    """The QP's flat step, the value that it predicts, and the value's slope in each defect."""
    assert point.slopes is not None
    x, (jacobians, (value, gradients, hessians)) = point.path.ravel(), point.slopes
    ridge = damping / problem.scale**2
    ridge[problem.size :] += RIDGE / problem.scale[problem.size :] ** 2
    laws = riccati.feedback(jacobians, point.defects, gradients, hessians + np.diag(ridge))
    move = riccati.minimiser(jacobians, point.defects, laws).ravel()
    if not np.isfinite(move).all():
        raise NumericalError("the slopes of the model or the cost aren't finite")

    free, limits, forces = x + move, problem.constraints.linearised(x), np.zeros(len(x))
    rows, penalty = limits.values(free), 0.0
    if _outside(rows, limits.low, limits.high) or _outside(free, *bounds):
        bounded = np.flatnonzero(np.isfinite(bounds[0]) | np.isfinite(bounds[1]))
        values = np.concatenate([rows, free[bounded]])
        low = np.concatenate([limits.low, bounds[0][bounded]]) - values
        high = np.concatenate([limits.high, bounds[1][bounded]]) - values
        basis = riccati.responses(jacobians, point.defects, laws).reshape(len(x), -1)[:, 1:]
        softness = np.concatenate([limits.softness, np.zeros(len(bounded))])
        matrix = np.concatenate([limits.matrix @ basis, basis[bounded]])
        v, multipliers = least_distance(matrix, low, high, softness)
        move, forces = move + basis @ v, multipliers[: len(limits.low)] @ limits.matrix
        forces[bounded] += multipliers[len(limits.low) :]
        penalty = float(limits.penalty(x + move))
    moves = move.reshape(gradients.shape)
    bend = (hessians @ moves[..., None])[..., 0]
    predicted = value + np.vdot(gradients + bend / 2, moves) + penalty
    slopes = gradients + bend + ridge * moves - forces.reshape(moves.shape)
    return move, float(predicted), riccati.costates(jacobians, laws, slopes)[1:]


def _outside(values: Array, low: Array, high: Array) -> bool:
    return bool(np.count_nonzero((values < low) | (values > high)))
