"""Nonlinear programs along a path, by Gauss-Newton SQP with multiple shooting.

    minimise  cost(z₀, …, z_T₋₁)   over zₜ = (sₜ, uₜ),   with s₀ given and sₜ₊₁ = step(sₜ, uₜ)

and under constraints. The states are unknowns too, so one batched call linearises every
step, and a start needn't obey the steps. Reference: Bock and Plitt, IFAC 1984.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from mbrl.core.errors import Array, NumericalError
from mbrl.optim import riccati
from mbrl.optim.base import Bounds, Result
from mbrl.optim.least_distance import least_distance

RIDGE = 1e-11  # on the actions: keeps the step unique where the cost doesn't care
LEAST_DAMPING = 1e-8  # below this it is dropped
STRIDES = (1.0, 0.4, 0.1, 0.02)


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
        excess = np.maximum(np.maximum(self.low - values, values - self.high), 0)
        return np.square(excess / np.where(self.softness > 0, self.softness, np.inf)).sum(-1) / 2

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
        glance: a path to its next states and its cost, if that is quicker without the slopes.
    """

    size: int
    step: Callable[[Array, Array], tuple[Array, Array]]
    cost: Callable[[Array], Quadratic]
    scale: Array
    constraints: Constraints
    glance: Callable[[Array], tuple[Array, float]] | None = None


class _Point(NamedTuple):
    path: Array
    value: float  # with the constraints' penalty
    defects: Array  # (T − 1, size): where each step leads, less where the path goes
    slopes: tuple[Array, Quadratic] | None  # the Jacobians and the cost

    def merit(self, prices: Array) -> float:
        """The value with each defect at its price, which no true path's can be far above."""
        merit = self.value + float((prices * abs(self.defects)).sum())
        return merit if math.isfinite(merit) else math.inf


@dataclass(frozen=True)
class SQP:
    """Takes a flat path to start from, whose first state stays. Bounds are for its actions.

    It stops when a step gains less than `tolerance` of the value, or just what was foreseen. At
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
        point = _evaluate(objective, np.clip(start, low, high))
        prices, damping = np.zeros_like(point.defects), 0.0
        if point.merit(prices) == math.inf:
            message = "the model or the cost isn't finite"
            return Result(point.path.ravel(), math.inf, "failed", 0, message)

        for iteration in range(1, self.iterations + 1):
            x = point.path.ravel()
            point = point if point.slopes else _evaluate(objective, x)
            try:
                move, foreseen, costates = _direction(objective, point, (low, high), damping)
            except NumericalError as error:
                if damping >= 1 or iteration == self.iterations:
                    return Result(x, point.merit(prices), "failed", iteration, str(error))
                damping = max(100 * damping, 1e-2)  # a flat cost may be all that is wrong
                continue
            prices = np.maximum(1.1 * abs(costates), prices / 2)
            merit = point.merit(prices)
            gain, small = merit - foreseen, self.tolerance * abs(merit) + 1e-14
            for stride in STRIDES:
                tried = _glance(objective, np.clip(x + stride * move, low, high))
                if tried.merit(prices) <= merit - 0.05 * stride * gain + 1e-14:
                    point = tried
                    break
            if time.perf_counter() > self.deadline:
                message = "it ran out of time"
                return Result(point.path.ravel(), point.merit(prices), "failed", iteration, message)
            exact = not damping and abs(point.merit(prices) - foreseen) < small
            if gain < small or exact:
                return Result(point.path.ravel(), point.merit(prices), "converged", iteration)
            if stride == 1:
                damping = damping / 4 if damping > LEAST_DAMPING else 0.0
            else:  # about as much as would have shortened the step to that stride
                length = np.square(move.reshape(point.path.shape) / objective.scale).sum()
                damping = max(2 * damping, 0.3 * gain / length / stride)
        return Result(point.path.ravel(), point.merit(prices), "budget", self.iterations)


def _evaluate(problem: PathProblem, x: Array) -> _Point:
    path, size = x.reshape(-1, len(problem.scale)), problem.size
    after, jacobians = problem.step(path[:-1, :size], path[:-1, size:])
    cost = problem.cost(path)
    value = cost.value + float(problem.constraints.penalty(x))
    return _Point(path, value, after - path[1:, :size], (jacobians, cost))


def _glance(problem: PathProblem, x: Array) -> _Point:
    if problem.glance is None:
        return _evaluate(problem, x)
    after, cost = problem.glance(path := x.reshape(-1, len(problem.scale)))
    value = cost + float(problem.constraints.penalty(x))
    return _Point(path, value, after - path[1:, : problem.size], None)


def _direction(
    problem: PathProblem, point: _Point, bounds: Bounds, damping: float
) -> tuple[Array, float, Array]:
    """The QP's flat step, the value that it foresees, and the value's slope in each defect."""
    assert point.slopes is not None
    x, (jacobians, (value, gradients, hessians)) = point.path.ravel(), point.slopes
    stiffness = damping / problem.scale**2
    stiffness[problem.size :] += RIDGE / problem.scale[problem.size :] ** 2
    laws = riccati.feedback(jacobians, point.defects, gradients, hessians + np.diag(stiffness))
    move = riccati.minimiser(jacobians, point.defects, laws).ravel()
    if not np.isfinite(move).all():
        raise NumericalError("the slopes of the model or the cost aren't finite")

    free, rules, pushes = x + move, problem.constraints.linearised(x), np.zeros(len(x))
    bounded = np.flatnonzero(np.isfinite(bounds[0]) | np.isfinite(bounds[1]))
    values = np.concatenate([rules.values(free), free[bounded]])
    low = np.concatenate([rules.low, bounds[0][bounded]]) - values
    high = np.concatenate([rules.high, bounds[1][bounded]]) - values
    if (low > 0).any() or (high < 0).any():
        basis = riccati.responses(jacobians, point.defects, laws).reshape(len(x), -1)[:, 1:]
        softness = np.concatenate([rules.softness, np.zeros(len(bounded))])
        rows = np.vstack([rules.matrix @ basis, basis[bounded]])
        v, multipliers = least_distance(rows, low, high, softness)
        move, pushes = move + basis @ v, multipliers[: len(rules.low)] @ rules.matrix
        pushes[bounded] += multipliers[len(rules.low) :]
    moves = move.reshape(gradients.shape)
    bend = (hessians @ moves[..., None])[..., 0]
    foreseen = value + ((gradients + bend / 2) * moves).sum() + rules.penalty(x + move)
    slopes = gradients + bend + stiffness * moves - pushes.reshape(moves.shape)
    return move, float(foreseen), riccati.costates(jacobians, laws, slopes)[1:]
