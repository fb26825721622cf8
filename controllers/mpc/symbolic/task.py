"""A `Task` as a nonlinear program, for CasADi's SQP method and its interior-point QP solver.

The unknowns are the path, in units of its scale, and a slack e for each row of the limits, which
costs ½ e². The constraints are the steps, and then those rows. Both solvers stop at a fixed count.
"""

from functools import partial
from typing import Any, NamedTuple

import casadi
import numpy as np
from casadi import DM, MX

from controllers.mpc.symbolic.limits import Margins, SymbolicLimits
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from controllers.mpc.symbolic.terms import Objective
from mbrl.symbolic import functions as fn

COLD = 8, 5  # SQP iterations for a plan from nothing, and tries in each line search
DAMPING = 1e-7  # keeps a step unique where the cost doesn't care
QUIET = dict.fromkeys(["print_header", "error_on_fail"], False)
OPTIONS = QUIET | {
    **dict.fromkeys(["print_iteration", "print_status", "print_time", "calc_lam_p"], False),
    **{"no_nlp_grad": True, "min_iter": 1, "beta": 0.4, "qpsol": "qrqp"},
}


class Budget(NamedTuple):
    """SQP's `iterations` from the last plan and its `tolerance`, and the QP's `accuracy`."""

    iterations: int
    tolerance: float
    accuracy: float


class Parameters(NamedTuple):
    """What changes from one solve to the next.

    Attributes:
        linearised: where the steps of the `guess` lead, and their Jacobians.
        drift: (size, H) what is added to each step.
        first: the lowest and the highest first action.
    """

    guess: MX
    fresh: MX
    linearised: tuple[MX, MX]
    drift: MX
    margins: Margins
    first: tuple[MX, MX]


class Solver:
    def __init__(self, model: SymbolicPredictor, limits: SymbolicLimits, budget: Budget) -> None:
        self._model, self._limits, self._budget = model, limits, budget
        self._stages, own = limits.horizon + 1, limits.own
        self._scale = np.tile(model.scale, self._stages)
        of_outputs = np.tile(own._sizes[len(own._columns) :], len(own._outputs.mixing))
        self._units = np.append(abs(own._matrix) @ self._scale, of_outputs)  # of the limits' rows

    def solve(self, objective: Objective, given: Parameters) -> MX:
        """The path (w, H + 1) that the iterations reach."""
        guess, margins = given.guess, given.margins
        rows, start = self._rows(guess)[0], casadi.vec(guess) / self._scale
        slack = (fn.clip(rows, margins.low, margins.high) - rows) / margins.softness
        parameters = [self._unit(objective, guess), start, *given.linearised, given.drift]
        parameters += [margins.softness, *(term.given for term in objective.terms)]
        problem, options = self._program(objective, [part.shape for part in parameters])
        arguments = {"x0": fn.flat(start, slack), "p": fn.flat(*parameters), **self._bounds(given)}

        def solved(iterations: int, searches: int, *values: MX) -> MX:
            counts = {"max_iter": iterations, "max_iter_ls": searches}
            solver = casadi.nlpsol("plan", "sqpmethod", problem, options | counts)
            return solver(**dict(zip(arguments, values, strict=True)))["x"]

        # From the last plan it takes whole steps: a shortened one would weaken the feedback too.
        cold, warm = partial(solved, *COLD), partial(solved, self._budget.iterations, 0)
        return self._path(fn.branch(given.fresh, cold, warm, *arguments.values()))

    def _unit(self, objective: Objective, guess: MX) -> MX:
        """Of the cost, in which a bad stage costs about 1."""
        stage, terminal = objective.stages, objective.terminal
        unit = casadi.mmax(casadi.fabs(stage.function(guess, stage.given)[0]))
        if terminal:  # it mustn't outweigh the limits
            ending = terminal.function(guess[:, -1], terminal.given)[0]
            unit = casadi.fmax(unit, ending / self._stages)
        return casadi.fmax(unit, objective.typical or 1e-30)

    def _bounds(self, given: Parameters) -> dict[str, MX]:
        size, actuators, bounds = self._model.size, self._model.spec.actuators, {}
        for name, far, limit, first, margin in [
            ("lb", -np.inf, actuators.low, given.first[0], given.margins.low),
            ("ub", np.inf, actuators.high, given.first[1], given.margins.high),
        ]:
            later = np.tile(np.append(np.full(size, far), limit), self._stages - 1)
            path = fn.flat(given.guess[:size, 0], first, later) / self._scale
            bounds[f"{name}x"] = fn.flat(path, DM.ones(len(self._units)) * far)
            bounds[f"{name}g"] = fn.flat(DM.zeros(size * (self._stages - 1)), margin / self._units)
        return bounds

    def _program(self, objective: Objective, shapes: list[Any]) -> tuple[dict, dict]:
        """`nlpsol`'s problem and options, for parameters of these `shapes`."""
        model, horizon, count = self._model, self._stages - 1, len(self._scale)
        ends, size = np.cumsum([0, *np.prod(shapes, 1)]).tolist(), model.size
        x, p = MX.sym("x", count + len(self._units)), MX.sym("p", ends[-1])
        parameters = map(casadi.reshape, casadi.vertsplit(p, ends), shapes)
        unit, start, after, jacobians, drift, softness, *given = parameters
        path, slack, scale = self._path(x), x[count:, :], casadi.diag(DM(self._scale))

        value, gradient, hessian = self._expand(objective, path, given)
        f = value / unit + casadi.sumsqr(slack) / 2
        gradient = casadi.densify(fn.flat(gradient * self._scale / unit, slack))
        hessian = scale @ hessian @ scale / unit + DAMPING * DM.eye(count)
        hessian = casadi.diagcat(hessian, DM.eye(len(self._units)))

        rows, slopes = self._rows(path)
        units = casadi.diag(DM(1 / np.append(np.tile(model.scale[:size], horizon), self._units)))

        def g(after: MX) -> MX:
            defects = after + drift - path[:size, 1:]
            return casadi.densify(units @ fn.flat(defects, rows + softness * slack))

        after, jacobians = fn.branch(
            fn.every(x[:count] == start),  # the margins have needed that linearisation already
            lambda _, *known: known,
            lambda rows, *_: model.linearise.map(horizon)(rows),
            path[:, :-1],
            after,
            jacobians,
        )
        arrivals = np.kron(np.eye(horizon, horizon + 1, 1), np.eye(size, model.width))
        steps = casadi.diagcat(*casadi.horzsplit(jacobians, model.width), MX(0, model.width))
        steps, none = steps - casadi.sparsify(DM(arrivals)), MX(size * horizon, len(self._units))
        jacobian = units @ casadi.blockcat(
            steps @ scale, none, slopes @ scale, casadi.diag(softness)
        )

        weights = MX.sym("f"), MX.sym("g", jacobian.shape[0])
        options = OPTIONS | {
            "jac_fg": casadi.Function("sloped", [x, p], [f, gradient, g(after), jacobian]),
            "hess_lag": casadi.Function("curvature", [x, p, *weights], [hessian]),
            "convexify_strategy": "none" if objective.convex else "eigen-reflect",
            **dict.fromkeys(["tol_pr", "tol_du"], self._budget.tolerance),
            "qpsol_options": QUIET
            | {"print_iter": False, "max_iter": 30, "constr_viol_tol": self._budget.accuracy},
        }
        return {"x": x, "p": p, "f": f, "g": g(model.advance.map(horizon)(path[:, :-1]))}, options

    def _expand(self, objective: Objective, path: MX, given: list[MX]) -> tuple[MX, MX, MX]:
        """The cost, with its gradient and Hessian in the flat path."""
        values, gradients, hessians = objective.stages.function.map(self._stages)(path, given[0])
        value, hessians = casadi.sum2(values), casadi.horzsplit(hessians, self._model.width)
        if objective.terminal:
            rest, gradient, hessian = objective.terminal.function(path[:, -1], given[1])
            value += rest
            gradients[:, -1] += gradient
            hessians = [*hessians[:-1], hessians[-1] + hessian]
        return value, casadi.vec(gradients), casadi.diagcat(*hessians)

    def _path(self, x: MX) -> MX:
        return (x[: len(self._scale)] * self._scale).reshape((self._model.width, -1))

    def _rows(self, path: MX) -> tuple[MX, MX]:
        """The limits' rows, and their Jacobian in the flat path."""
        limits = self._limits
        outputs, slopes = limits.outputs.map(path.shape[1])(path)
        slopes = casadi.diagcat(*casadi.horzsplit(slopes, path.shape[0]))
        rows = fn.flat(limits.matrix @ casadi.vec(path), limits.mixing @ casadi.vec(outputs))
        return casadi.densify(rows), casadi.vertcat(limits.matrix, limits.mixing @ slopes)
