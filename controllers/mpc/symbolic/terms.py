"""A plan's cost: a term for each stage, and the terminal one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np
import torch
from casadi import DM, MX
from torch import Tensor

from controllers.mpc.output_goals import OutputGoal
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from controllers.mpc.terminal import MOVED, CostToGo
from controllers.mpc.terms import TorchTerms, traced_stage
from mbrl.optim.riccati import CEILING
from mbrl.optim.sqp import RIDGE
from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Subroutine
from mbrl.system.costs import Cost


@dataclass(frozen=True)
class Term:
    """`function` takes a row (w,) and a column of `given` to a value, its gradient and Hessian."""

    function: casadi.Function
    given: MX


@dataclass(frozen=True)
class Objective:
    """`typical` is about what a stage costs in a poor state. Hessians may not be `convex`."""

    stages: Term
    typical: float
    terminal: Term | None = None
    convex: bool = True

    @property
    def terms(self) -> list[Term]:
        return [self.stages, *filter(None, [self.terminal])]


def residuals_of(model: SymbolicPredictor, outputs: Sequence[OutputGoal]) -> Callable[[MX, MX], MX]:
    """From a row, and the goals of all `outputs` in a column, to their weighted residuals."""
    if not outputs:
        return lambda row, goals: MX(0, 1)
    sizes = [goal.output.space.size for goal in outputs]

    def residuals(row: Tensor, goals: Tensor) -> Tensor:
        parts = []
        for own, goal in zip(outputs, goals.split(sizes), strict=True):
            function, space, _ = own.output
            error = space.chord(space.difference(function(row), goal))
            parts.append(own.weight**0.5 * (2 if space.attitude else 1) * error)
        return torch.cat(parts)

    typical = np.concatenate([goal.goals[0] for goal in outputs])
    return fn.traced("cost", residuals, model.predictor.origin + 0.1 * model.scale, typical)


def goal_stage(
    model: SymbolicPredictor, saturating: bool, outputs: Sequence[OutputGoal] = ()
) -> casadi.Function:
    """As `GoalTerms`. It is given the targets (w,), the weights (w,) and the outputs' goals."""
    space, width, residuals = model.predictor.space, model.width, residuals_of(model, outputs)
    near = model.predictor.origin + 0.1 * model.scale
    chord = fn.traced("cost", lambda a, b: space.chord(space.difference(a, b)), near, space.zero)

    def body(row: MX, given: MX) -> list[MX]:
        target, weights, goals = given[:width], given[width : 2 * width], given[2 * width :, :]
        more = residuals(row, goals)
        distance = casadi.dot(weights, chord(row, target) ** 2) + casadi.sumsqr(more)
        value = -casadi.expm1(-distance / 2) if saturating else distance
        for i in space.angles:
            error = casadi.fabs(casadi.remainder(row[i] - target[i], 2 * np.pi)) + 1e-9
            weights[i] *= casadi.fabs(casadi.sin(error)) / error
        slopes = casadi.jacobian(more, row)
        hessian = (1 - value if saturating else 2) * (casadi.diag(weights) + slopes.T @ slopes)
        return [value, casadi.gradient(value, row), hessian]

    extra = sum(goal.output.space.size for goal in outputs)
    return fn.function("stage", body, width, 2 * width + extra).expand("stage", fn.CALLED)


def own_objective(model: SymbolicPredictor, cost: Cost, times: MX) -> Objective:
    """A user's torch cost, for stages at these `times` (1, T) [s]."""
    stage = traced_stage(cost, model.predictor)
    return Objective(Term(stage, times), TorchTerms(model.predictor, cost).typical, convex=False)


def terminal_term(
    model: SymbolicPredictor, own: CostToGo, rest: MX, difference: Any, routine: Subroutine
) -> Term:
    """As `CostToGo.at` the equilibrium `rest` (w,). Where that has none, it is zero."""
    size, weights = model.size, own._weights / own._unit
    weights[size:] += RIDGE / model.scale[size:] ** 2
    known, matrix = routine.add(np.full(model.width, 1e30)), routine.add(np.zeros((size, size)))

    def solved(rest: MX, *_: MX) -> tuple[MX, MX]:
        def back(value: MX, jacobian: MX) -> MX:
            return model.riccati(value, jacobian, weights)[0]

        last = np.diag(weights[:size])
        value = fn.repeated(back, own._stages, MX(DM(last)), model.linearise(rest)[1]) - last
        return rest, casadi.if_else(
            fn.every(casadi.fabs(value) < CEILING / 10), own._unit * value, 0
        )

    stays = fn.every(casadi.fabs(rest - known.value) <= MOVED * model.scale)
    known.value, matrix.value = fn.branch(
        stays, lambda _, *kept: kept, solved, rest, known.value, matrix.value
    )

    def body(row: MX, given: MX) -> list[MX]:
        error, knee = difference(row[:size], given[:size]), own._knee
        square = casadi.bilin(weighing := given[size:].reshape((size, size)), error, error)
        hessian = 2 * weighing / (1 + square / knee)
        value = square if knee == np.inf else knee * casadi.log1p(square / knee)
        actions = model.width - size
        gradient = casadi.vertcat(hessian @ error, MX(actions, 1))
        return [value, gradient, casadi.diagcat(hessian, MX(actions, actions))]

    function = fn.small("terminal", body, model.width, size + size**2)
    return Term(function, fn.flat(rest[:size], matrix.value))
