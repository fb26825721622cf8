"""`Targets`: each stage's goal, with the speeds that follow it and the action that holds it."""

from typing import Any

import casadi
import numpy as np
import torch
from casadi import DM, MX
from torch import Tensor

from controllers.mpc.output_goals import SINGULAR, OutputGoal
from controllers.mpc.symbolic.predictor import Model
from controllers.mpc.symbolic.terms import residuals_of
from controllers.mpc.targets import Targets
from mbrl.search.equilibrium import RIDGE
from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Memo
from mbrl.system import rotations
from mbrl.system.costs import GoalCost

SETTLING = 3  # Gauss-Newton steps for a new goal; one a step keeps up after that


class Aims:
    """For a `cost` whose goals of these `names` are given, in a column for each time."""

    def __init__(self, model: Model, cost: GoalCost, names: list[str], stages: int) -> None:
        self._model, self._cost, self._stages = model, cost, stages
        self.own, spec = Targets(model.predictor, cost, stages), model.spec
        self.outputs = OutputGoal.all_of(cost, {}, np.zeros(3, int))
        ends = np.cumsum([0, *(cost.space_of(name).size for name in names)]).tolist()
        self._places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(names)}
        self._named = np.isin(cost.names, names)
        weightless = self.own.weights[: spec.n_states] == 0
        self._free = ~self._named & np.append(weightless, np.ones(spec.n_actions, bool))
        self._given = [*spec.index(spec.context), *(p for p in self.own._joints if self._free[p])]
        self._free[self._given] = False
        self._period = model.predictor.fit.stride * spec.dt

    def at(self, goals: MX, guess: MX, disturbance: MX, memo: Memo) -> tuple[MX, MX, MX]:
        """The targets (w, T), the equilibrium (w,) at the last, and the outputs' goals.

        `goals` (g, T + 2) begin a stage before the first of `guess` (w, T).
        """
        model, cost, stages, n = self._model, self._cost, self._stages, self._model.spec.n_states
        points = MX(DM(np.tile(cost.target[:, None], stages + 2)))
        for name, place in self._places.items():
            if name not in cost.outputs:
                own = [cost.names.index(name)] if name in cost.names else model.spec.space.attitude
                points[[*own], :] = goals[place, :]
        aims = casadi.vertcat(MX(0, stages + 2), *(self._aims(o, goals) for o in self.outputs))
        points = self._with_speeds()(*_neighbours(points), guess[:n, -1])
        if self.outputs and self.own._joints:
            points = self._following()(points, guess, *_neighbours(aims))
        if self._given:
            points[self._given, :] = guess[self._given, :]
        held = self._held(points, guess[:n, 0], disturbance, memo) if self._free.any() else points
        points[n:, :] = held[n:, :]
        targets = MX.zeros(model.width, stages)
        targets[self.own._columns.tolist(), :] = points
        return targets, DM(self.own._equilibria._to_rows.T) @ held[:, -1], aims[:, 1:-1]

    def _aims(self, output: OutputGoal, goals: MX) -> Any:
        if output.name in self._places:
            return goals[self._places[output.name], :]
        return DM(np.tile(output.goals[:1].T, goals.shape[1]))

    def _with_speeds(self) -> casadi.Function:
        """From the goals (n + m,) before, at and after a stage, and a state for their sign."""
        spec, cost, n = self._model.spec, self._cost, self._model.spec.n_states

        def body(before: Tensor, now: Tensor, after: Tensor, near: Tensor) -> Tensor:
            here = spec.space.aligned(now[:n], near)
            rates = spec.space.difference(after[:n], here) - spec.space.difference(before[:n], here)
            speeds = _speeds(cost, here, rates / (2 * self._period))
            columns = enumerate(torch.cat([here, now[n:]]))
            return torch.stack([x if self._named[i] else speeds.get(i, x) for i, x in columns])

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

    def _held(self, points: MX, state: MX, disturbance: MX, memo: Memo) -> MX:
        """The equilibria at `points` (n + m, T), from the last step's where those are near."""
        spec, free, stages = self._model.spec, DM(self._free), self._stages
        home = casadi.vertcat(state, spec.actuators.clip(self._cost.target[spec.n_states :]))
        wanted = points * (1 - free) + home * free
        held, scale = memo.add(np.full(points.shape, 1e30)), self._model.scale[self.own._columns]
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
        to_row, moving = casadi.sparsify(DM(own._to_rows.T)), n + own._hidden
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


def _speeds(cost: GoalCost, goal: Tensor, rates: Tensor) -> dict[int, Tensor]:
    """The velocities, by place, that keep up with a `goal` that changes at these `rates`."""
    spec = cost.spec
    speeds = {v: rates[p] for p, v in map(spec.index, spec.velocities.items())}
    if body := spec.places:
        q, travel = goal[body.attitude], rates[body.position]
        spin = 2 * rotations.product(q * q.new_tensor(rotations.CONJUGATE), rates[body.attitude])
        speeds |= zip(body.spin, spin[1:], strict=True)
        if body.in_world:
            speeds |= zip(body.velocity[::-1], travel.flip(0), strict=False)
        elif len(body.position) == 3 and "attitude" in cost.weights:
            speeds |= zip(body.velocity, (travel[None] @ rotations.matrix(q))[0], strict=False)
    return speeds
