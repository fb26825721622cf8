"""Trajectory optimisation on the model's mean, by collocation, with time-varying LQR gains.

A gradient through a whole episode rarely discovers a swing-up, and a saturating cost is flat far
from its goal. So the planner solves an easier problem, from many guesses at once:

    minimise  Σₜ (PULL · eₜᵀ Q eₜ + |dₜ − d*|²) + ARRIVAL · e_Tᵀ Q e_T

where e is the distance from the goal in the states' scale, and d is the action before
its tanh. The real cost then ranks the plans and refines them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.optim.collocation import Links, solve_chains
from mbrl.optim.riccati import lqr
from mbrl.search.goal import Goal
from mbrl.search.limits import LimitPenalty
from mbrl.system import rotations

ITERATIONS = 40
PULL, ARRIVAL, LIMITS, PINNED = 0.05, 300.0, 30.0, 1e6  # weights, with that of d as the unit
SPIN_UP = 0.1  # the share of a revolution that a plan may take to begin one
FULL_ACTION = 0.95  # of the action's range: tanh reaches the limit itself only at infinity


@dataclass(frozen=True)
class Trajectory:
    """Near `states[t]` (T, size), d = `pre_tanh[t]` (T, m) + `gains[t]` (T, m, size) · error."""

    states: Array
    pre_tanh: Array
    gains: Array


class TrajectoryOptimiser:
    """Its `hold` is the trajectory of staying at the goal, by LQR over `horizon` steps.

    Attributes:
        period: the steps in a revolution of a body whose goal is to keep turning, and else 0.
    """

    def __init__(self, model: ForwardModel, goal: Goal, limits: LimitPenalty, horizon: int) -> None:
        self.step = MeanStep(model.transition()).linearise
        self.limits = limits
        self.actuators = model.spec.actuators
        self.scale, self.wheels = goal.scale, goal.wheels
        self.size = model.memory.size
        self.space = model.memory.space.extended(model.spec.n_actions)
        self.target = self.rows(goal.state, goal.action)
        n = model.spec.n_states
        self.weights = np.ones(self.size)
        self.weights[:n] = ~goal.free * (1 + np.minimum(goal.curvature * self.scale[:n] ** 2, 100))
        self.weights[model.memory.motion :] = 0  # the past actions
        self.context, self.horizon = model.spec.index(model.spec.context), horizon
        self.weights[self.context] = 0
        costed = np.pad(goal.curvature * self.scale[:n] ** 2, (0, self.size - n)) * (
            self.weights > 0
        )
        self._costed = costed / (costed.max() or 1)
        self.period, body = 0, model.spec.places
        if body and goal.free[body.attitude].any():
            self._turn = goal.state[body.spin] * model.fitted.stride * model.spec.dt
            self.period = min(round(2 * np.pi / np.linalg.norm(self._turn)), 2 * horizon)
            self.weights[body.attitude] = 1 + min(goal.curvature[body.attitude[0]], 100)
        _, jacobian = self._step(self.target[None])
        self.persistence = abs(jacobian[0].diagonal())  # of each state, over a step at the goal
        gains, self._holding_cost = self._lqr(jacobian.repeat(horizon, 0))
        self.hold = self._plan(self.target[None], gains[:1])
        if self.period:
            rows = self._orbit(np.tile(self.target, (3 * self.period, 1)), self.target)
            for turning in self.plans([rows]):
                middle = slice(self.period // 2, self.period // 2 + self.period)
                self.hold = Trajectory(*(part[middle] for part in vars(turning).values()))

    def rows(self, states: Array, actions: Array) -> Array:
        """Extended states and actions as the planner's variables (..., size + m)."""
        share = (actions - self.actuators.middle) / self.actuators.reach
        pre_tanh = np.arctanh(np.clip(share, -FULL_ACTION, FULL_ACTION))
        return np.concatenate([states / self.scale, pre_tanh], axis=-1)

    def holds(self, rows: Array, effort: float = 1.0) -> Trajectory:
        """A step for each of these goals (J, size + m), with that weight on the action.

        An `effort` below 1 weighs the states that the cost names more, in its place.
        """
        jacobians = self._step(rows)[1][:, None].repeat(self.horizon, 1)
        return self._plan(rows, np.array([self._lqr(j, effort=effort)[0][0] for j in jacobians]))

    def guess(self, start: Array, steps: int, rng: np.random.Generator) -> Array:
        """Rows (steps + 1, size + m) that swing about on their way from `start` to the goal."""
        first = np.append(start / self.scale, self.target[self.size :])
        # The noise picks either way round a circle.
        last = self.space.nearest(self.target, first + rng.standard_normal(len(first)))
        time = np.linspace(0, 1, steps + 1)[:, None]
        swing = np.sin(np.pi * time * rng.uniform(1, 5) + rng.uniform(0, 2 * np.pi, len(first)))
        last = self._orbit(np.tile(last, (steps + 1, 1)), first)
        rows = first + time**2 * (last - first) + rng.uniform(0.2, 1) * np.sin(np.pi * time) * swing
        if self.period:
            rows[:, self.space.attitude] = last[:, self.space.attitude]
        return self.space.normalised(rows)

    def plans(self, guesses: Sequence[Array]) -> list[Trajectory]:
        """A plan from each guess's first state, in as many steps. The cheapest come first."""
        lengths, size = [len(guess) for guess in guesses], self.size
        chain, ends = np.repeat(np.arange(len(guesses)), lengths), np.cumsum(lengths)
        start = np.vstack(guesses)
        start[:, self.context] = self.target[self.context]
        weights = np.ones_like(start)
        weights[:, :size], weights[ends - 1, :size] = PULL * self.weights, ARRIVAL * self.weights
        targets = self.space.nearest(np.tile(self.target, (len(ends), 1)), start[ends - 1])[chain]
        if self.period:
            parts = zip(np.split(targets, ends[:-1]), guesses, strict=True)
            targets = np.vstack([self._orbit(rows, guess[0]) for rows, guess in parts])
            weights[ends - 1] = weights[ends - 2]  # there is no end to arrive at
        weights[ends - lengths, :size] = PINNED
        targets[ends - lengths, :size] = start[ends - lengths, :size]

        def links(z: Array) -> Links:
            depth, slope, curvature = self._in_limits(z)
            cost = (weights * np.square(z - targets)).sum(1) + LIMITS * depth
            gradient = weights * (z - targets) + LIMITS * slope
            return Links(*self._step(z), cost, gradient, weights + LIMITS * curvature)

        z, last, values = solve_chains(links, start, chain, ITERATIONS)
        plans, terminal = [], None if self.period else self._holding_cost
        for i in np.argsort(values)[: np.isfinite(values).sum()]:
            own = slice(ends[i] - lengths[i], ends[i] - 1)
            plans.append(self._plan(z[own], self._lqr(last.jacobian[own], terminal)[0]))
        return plans

    def _step(self, z: Array) -> tuple[Array, Array]:
        """The next state (n, size) and its Jacobian (n, size, size + m), in the planner's units."""
        share, reach = np.tanh(z[:, self.size :]), self.actuators.reach
        after, jacobian = self.step(
            z[:, : self.size] * self.scale, self.actuators.middle + reach * share
        )
        jacobian = jacobian / self.scale[:, None]
        jacobian[..., : self.size] *= self.scale
        jacobian[..., self.size :] *= (reach * (1 - share**2))[:, None]
        return after / self.scale, jacobian

    def _in_limits(self, z: Array) -> tuple[Array, Array, Array]:
        """The squared depth (n,) in the limits' ramps, half its gradient, and its curvature."""
        if not self.limits:
            return np.zeros(len(z)), 0 * z, 0 * z
        depth, slopes = self.limits.linearised(z[:, : self.size] * self.scale)
        slopes = np.pad(slopes * self.scale, [(0, 0), (0, 0), (0, len(self.actuators))])
        # A diagonal that is no less than the Gauss-Newton Hessian, whatever states a limit mixes.
        curvature = (abs(slopes) * abs(slopes).sum(-1, keepdims=True)).sum(1)
        return np.square(depth).sum(1), (depth[..., None] * slopes).sum(1), curvature

    def _orbit(self, rows: Array, start: Array) -> Array:
        """Target `rows` (T, size + m), turning at the goal's rate from its turn nearest `start`."""
        if self.period == 0:
            return rows
        places, rows = list(self.space.attitude), rows.copy()
        phases = np.arange(self.period)[:, None] * self._turn
        orbit = rotations.product(rows[0, places], rotations.exp(phases))
        first = orbit[abs(orbit @ start[places]).argmax()]
        first *= np.copysign(1, first @ start[places])
        late = np.arange(len(rows)).clip(min=SPIN_UP * self.period) - SPIN_UP * self.period
        rows[:, places] = rotations.product(first, rotations.exp(late[:, None] * self._turn))
        return rows

    def _lqr(
        self, jacobians: Array, terminal: Array | None = None, effort: float = 1.0
    ) -> tuple[Array, Array]:
        weights = self.weights + self._costed * max(1 / effort - 1, 0)
        stage = np.diag(np.append(weights, np.full(len(self.actuators), max(effort, 1))))
        gains, value = lqr(jacobians, stage, terminal)
        return np.nan_to_num(gains, posinf=0, neginf=0), value

    def _plan(self, z: Array, gains: Array) -> Trajectory:
        return Trajectory(z[:, : self.size] * self.scale, z[:, self.size :], gains / self.scale)
