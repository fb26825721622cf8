"""A `Task` as a nonlinear program, for CasADi's SQP method and its interior-point QP solver.

The unknowns are the path, in units of its scale, and a slack e for each row of the limits, at a cost of ½ e².
The constraints are the steps, and then the limits' rows. Both solvers stop after a fixed count.
"""

from dataclasses import dataclass
from functools import partial

import casadi
import numpy as np
from casadi import DM, MX

from controllers.mpc.symbolic.limits import Limits, Margins
from controllers.mpc.symbolic.predictor import Model
from controllers.mpc.symbolic.terms import Objective
from mbrl.symbolic import functions as fn

COLD = 8  # SQP iterations for a plan from nothing
DAMPING = 1e-7  # keeps a step unique where the cost doesn't care
TOLERANCE = 1e-3
QP = {"max_iter": 30, "constr_viol_tol": 1e-7}  # `with_interior_point` takes these over
QUIET = {"print_header": False, "error_on_fail": False}


@dataclass(frozen=True)
class Given:
    """What changes from one solve to the next.

    Attributes:
        drift: (size, H) what is added to each step.
        first: the lowest and the highest first action.
    """

    guess: MX
    fresh: MX
    drift: MX
    margins: Margins
    first: tuple[MX, MX]


class Solver:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits, self._horizon = model, limits, limits.horizon
        self._slacks = limits.matrix.shape[0] + limits.mixing.shape[0]
        self._scale = np.tile(model.scale, limits.horizon + 1)

    def solve(self, objective: Objective, given: Given, warm: int) -> MX:
        """The path, after `warm` iterations at most unless the guess is fresh."""
        model, limits, margins, guess = self._model, self._limits, given.margins, given.guess
        size, actuators, stages = model.size, model.spec.actuators, self._horizon + 1
        terms = [objective.stages, *filter(None, [objective.terminal])]
        unit = casadi.mmax(casadi.fabs(terms[0].function.map(stages)(guess, terms[0].given)[0]))
        if objective.terminal:  # it mustn't outweigh the limits
            unit = casadi.fmax(unit, terms[1].function(guess[:, -1], terms[1].given)[0] / stages)
        unit = casadi.fmax(unit, objective.typical or 1e-30)
        softness = margins.softness
        parameters = [unit, given.drift, softness, *(term.given for term in terms)]
        problem, options = self._program(objective, [part.shape for part in parameters])

        bounds = []
        for side, limit, first in zip(
            (-1, 1), (actuators.low, actuators.high), given.first, strict=True
        ):
            bound = MX(DM(np.tile(np.append(np.full(size, side * np.inf), limit)[:, None], stages)))
            bound[:, 0] = casadi.vertcat(guess[:size, 0], first)
            bounds.append(
                fn.flat(casadi.vec(bound) / self._scale, DM.ones(self._slacks) * side * np.inf)
            )
        steps, units = DM.zeros(size * self._horizon), self._units()
        bounds += [casadi.vertcat(steps, side / units) for side in (margins.low, margins.high)]
        rows = self._rows(guess)[0]
        slack = (fn.clip(rows, margins.low, margins.high) - rows) / softness

        def solved(iterations: int, *arguments: MX) -> MX:
            solver = casadi.nlpsol("plan", "sqpmethod", problem, options | {"max_iter": iterations})
            return solver(
                **dict(zip(["x0", "p", "lbx", "ubx", "lbg", "ubg"], arguments, strict=True))
            )["x"]

        arguments = fn.flat(casadi.vec(guess) / self._scale, slack), fn.flat(*parameters), *bounds
        return self._path(
            fn.branch(given.fresh, partial(solved, COLD), partial(solved, warm), *arguments)
        )

    def _program(self, objective: Objective, shapes: list[tuple[int, int]]) -> tuple[dict, dict]:
        """`nlpsol`'s problem and options, for parameters of these `shapes`."""
        model, horizon, size = self._model, self._horizon, self._model.size
        x, p = (
            MX.sym("x", len(self._scale) + self._slacks),
            MX.sym("p", int(np.prod(shapes, 1).sum())),
        )
        ends = np.cumsum([0, *np.prod(shapes, 1)]).tolist()
        unit, drift, softness, *given = map(casadi.reshape, casadi.vertsplit(p, ends), shapes)
        path, slack, scale = self._path(x), x[len(self._scale) :, :], casadi.diag(DM(self._scale))

        values, gradients, hessians = objective.stages.function.map(horizon + 1)(path, given[0])
        value, gradients = casadi.sum2(values), casadi.horzsplit(gradients)
        hessians = casadi.horzsplit(hessians, model.width)
        if objective.terminal:
            more = objective.terminal.function(path[:, -1], given[1])
            value, gradients[-1], hessians[-1] = (
                value + more[0],
                gradients[-1] + more[1],
                hessians[-1] + more[2],
            )
        f = value / unit + casadi.sumsqr(slack) / 2
        gradient = casadi.densify(fn.flat(fn.flat(*gradients) * self._scale / unit, slack))
        hessian = scale @ casadi.diagcat(*hessians) @ scale / unit + DAMPING * DM.eye(
            len(self._scale)
        )
        hessian = casadi.diagcat(hessian, DM.eye(self._slacks))

        rows, slopes = self._rows(path)
        give = casadi.diag(softness)
        units = casadi.diag(DM(1 / np.append(np.tile(model.scale[:size], horizon), self._units())))

        def g(after: MX) -> MX:
            return casadi.densify(
                units @ fn.flat(after + drift - path[:size, 1:], rows + give @ slack)
            )

        after, jacobians = model.linearise.map(horizon)(path[:, :-1])
        steps = casadi.diagcat(*casadi.horzsplit(jacobians, model.width), MX(0, model.width))
        steps -= casadi.sparsify(
            DM(np.kron(np.eye(horizon, horizon + 1, 1), np.eye(size, model.width)))
        )
        none = MX(size * horizon, self._slacks)
        jacobian = units @ casadi.blockcat(steps @ scale, none, slopes @ scale, give)
        weights = MX.sym("f"), MX.sym("g", jacobian.shape[0])
        options = QUIET | {
            "jac_fg": casadi.Function("sloped", [x, p], [f, gradient, g(after), jacobian]),
            "hess_lag": casadi.Function("curvature", [x, p, *weights], [hessian]),
            "convexify_strategy": "none" if objective.convex else "eigen-reflect",
            "min_iter": 1,
            "max_iter_ls": 5,
            "beta": 0.4,
            "tol_pr": TOLERANCE,
            "tol_du": TOLERANCE,
            "qpsol": "qrqp",
            "qpsol_options": QUIET | QP,
            **dict.fromkeys(["print_iteration", "print_status", "print_time", "calc_lam_p"], False),
            "no_nlp_grad": True,
        }
        problem = {"x": x, "p": p, "f": f, "g": g(model.advance.map(horizon)(path[:, :-1]))}
        return problem, options

    def _path(self, x: MX) -> MX:
        return (x[: len(self._scale)] * self._scale).reshape((self._model.width, -1))

    def _rows(self, path: MX) -> tuple[MX, MX]:
        """The limits' rows, and their Jacobian in the flat path."""
        limits = self._limits
        outputs, slopes = limits.outputs.map(path.shape[1])(path)
        slopes = casadi.diagcat(*casadi.horzsplit(slopes, path.shape[0]))
        rows = fn.flat(limits.matrix @ casadi.vec(path), limits.mixing @ casadi.vec(outputs))
        return casadi.densify(rows), casadi.vertcat(limits.matrix, limits.mixing @ slopes)

    def _units(self) -> np.ndarray:
        """Of the limits' rows."""
        own = self._limits.own
        linear = abs(own._matrix) @ self._scale
        return np.append(linear, np.tile(own._sizes[len(own._columns) :], len(own._outputs.mixing)))
