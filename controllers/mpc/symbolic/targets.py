"""`Targets`: each stage's goal, with the speeds that follow it and the action that holds it."""

from typing import Any

import casadi
import numpy as np
import torch
from casadi import DM, MX
from torch import Tensor

from controllers.mpc.output_goals import SINGULAR, OutputGoal
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from controllers.mpc.symbolic.terms import residuals_of
from controllers.mpc.targets import Targets, speeds
from mbrl.search.equilibrium import RIDGE
from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Subroutine
from mbrl.system.costs import GoalCost

SETTLING = 3  # Gauss-Newton steps for a new goal; one a step keeps up after that


class SymbolicTargets:
    """For a `cost` whose goals of these `names` are given, in a column for each time."""

    def __init__(
        self, model: SymbolicPredictor, cost: GoalCost, names: list[str], stages: int
    ) -> None:
        self._model, self._cost, self._stages = model, cost, stages
        self.own, spec = Targets(model.predictor, cost, stages), model.spec
        self.outputs = OutputGoal.all_of(cost, {}, np.zeros(3, int))
        ends = np.cumsum([0, *(cost.space_of(name).size for name in names)]).tolist()
        self._places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(names)}
        self._named, self._free, self._planned = self.own.roles(names)
        self._period = model.predictor.fit.stride * spec.dt

    def at(self, goals: MX, guess: MX, disturbance: MX, routine: Subroutine) -> tuple[MX, MX, MX]:
        """The targets (w, T), the equilibrium (w,) at the last, and the outputs' goals.

        `goals` (g, T + 2) begin a stage before the first of `guess` (w, T).
        """
        model, cost, stages, n = self._model, self._cost, self._stages, self._model.spec.n_states
        points = MX(DM(np.tile(cost.target[:, None], stages + 2)))
        for name, place in self._places.items():
            if name not in cost.outputs:
                own = [cost.names.index(name)] if name in cost.names else model.spec.space.attitude
                points[[*own], :] = goals[place, :]
        output_goals = casadi.vertcat(
            MX(0, stages + 2), *(self._output_goals(o, goals) for o in self.outputs)
        )
        points = self._with_speeds()(*_neighbours(points), guess[:n, -1])
        if self.outputs and self.own._joints:
            points = self._following()(points, guess, *_neighbours(output_goals))
        if self._planned:
            points[self._planned, :] = guess[self._planned, :]
        held = (
            self._held(points, guess[:n, 0], disturbance, routine) if self._free.any() else points
        )
        points[n:, :] = held[n:, :]
        targets = MX.zeros(model.width, stages)
        targets[self.own._columns.tolist(), :] = points
        return targets, DM(self.own._equilibria.to_rows.T) @ held[:, -1], output_goals[:, 1:-1]

    def _output_goals(self, output: OutputGoal, goals: MX) -> Any:
        if output.name in self._places:
            return goals[self._places[output.name], :]
        return DM(np.tile(output.goals[:1].T, goals.shape[1]))

    def _with_speeds(self) -> casadi.Function:
        """From the goals (n + m,) before, at and after a stage, and a state for their sign."""
        spec, cost, n = self._model.spec, self._cost, self._model.spec.n_states

        def body(before: Tensor, now: Tensor, after: Tensor, near: Tensor) -> Tensor:
            here = spec.space.aligned(now[:n], near)
            rates = spec.space.difference(after[:n], here) - spec.space.difference(before[:n], here)
            found = speeds(spec, cost, here, rates / (2 * self._period), range(n))
            columns = enumerate(torch.cat([here, now[n:]]))
            return torch.stack([x if self._named[i] else found.get(i, x) for i, x in columns])

        return fn.traced("goals", body, *[cost.target] * 3, cost.target[:n])

    def _following(self) -> casadi.Function:
        """Sets the joints' speeds to the least that keep up with the outputs' goals."""
        model, joints = self._model, self.own._joints
        residuals, scale = residuals_of(model, self.outputs), model.scale[[*joints]]

        def body(point: MX, row: MX, before: MX, now: MX, after: MX) -> MX:
            slopes = casadi.jacobian(residuals(row, now), row)[:, [*joints]] @ casadi.diag(
                DM(scale)
            )
            gram, drift = slopes.T @ slopes, (residuals(row, after) - residuals(row, before)) / 2
            gram += (SINGULAR * casadi.mmax(gram) + 1e-300) * DM.eye(len(joints))
            changes, point = -fn.solve(gram, slopes.T @ drift) * scale, MX(point)
            for i, (p, v) in enumerate(joints.items()):
                if not self._named[[p, v]].any():
                    point[v] = changes[i] / self._period
            return point

        size = sum(goal.output.space.size for goal in self.outputs)
        return fn.small("following", body, len(self._free), model.width, size, size, size)

    def _held(self, points: MX, state: MX, disturbance: MX, routine: Subroutine) -> MX:
        """The equilibria at `points` (n + m, T), from the last step's where those are near."""
        spec, free, stages = self._model.spec, DM(self._free), self._stages
        home = casadi.vertcat(state, spec.actuators.clip(self._cost.target[spec.n_states :]))
        wanted = points * (1 - free) + home * free
        held, scale = routine.add(np.full(points.shape, 1e30)), self._model.scale[self.own._columns]
        warm = fn.every(casadi.fabs(held.value - wanted) * (1 - free) < scale / 4)
        step = self._gauss_newton()

        def one(start: MX, wanted: MX, disturbance: MX) -> MX:
            return casadi.repmat(step(start[:, 0], wanted[:, 0], disturbance), 1, stages)

        def improved(start: MX, wanted: MX, disturbance: MX) -> MX:
            alike = fn.every(wanted == wanted[:, 0])
            return fn.branch(alike, one, step.map(stages), start, wanted, disturbance)

        improve = fn.function("equilibria", improved, points.shape, points.shape, disturbance.shape)

        def afresh(_: MX, wanted: MX, disturbance: MX) -> MX:
            return fn.repeated(improve, SETTLING, wanted, wanted, disturbance)

        held.value = fn.branch(warm, improve, afresh, held.value, wanted, disturbance)
        return held.value

    def _gauss_newton(self) -> casadi.Function:
        """One step of `Equilibria.nearest`: (point, wanted, disturbance) to a better point."""
        model, spec, free = self._model, self._model.spec, np.flatnonzero(self._free).tolist()
        n, scale, own = spec.n_states, model.scale[self.own._columns], self.own._equilibria
        to_row, moving = casadi.sparsify(DM(own.to_rows.T)), n + own._hidden
        ridge, counts = np.where(np.array(free) < n, *RIDGE), np.ones(moving)
        for p, v in map(spec.index, spec.velocities.items()):
            counts[p] = self._free[v]

        def body(point: MX, wanted: MX, disturbance: MX) -> MX:
            point = casadi.if_else(DM(self._free), point, wanted)
            after, jacobian = model.linearise(row := to_row @ point)
            drift = (after + disturbance)[:moving] - row[:moving]
            slopes = (jacobian[:moving, :] @ to_row - to_row[:moving, :]) @ casadi.diag(DM(scale))
            lengths = casadi.sqrt(casadi.densify(casadi.sum2(slopes**2)))
            gain = counts / casadi.fmax(lengths, 1e-9 * np.resize(scale[:n], moving))
            slopes = casadi.diag(gain) @ slopes[:, free]
            gradient = slopes.T @ (drift * gain) + ridge * ((point - wanted) / scale)[free]
            move = fn.solve(slopes.T @ slopes + np.diag(ridge), gradient)
            point[free] -= casadi.if_else(move == move, fn.clip(move, -1, 1), 0) * scale[free]
            if attitude := [*spec.space.attitude]:
                point[attitude] /= casadi.norm_2(point[attitude])
            point[n:] = fn.clip(point[n:], spec.actuators.low, spec.actuators.high)
            return point

        return fn.function("equilibrium", body, len(scale), len(scale), model.size)


def _neighbours(series: MX) -> tuple[MX, MX, MX]:
    return series[:, :-2], series[:, 1:-1], series[:, 2:]
