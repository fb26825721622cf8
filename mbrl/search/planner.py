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
import torch

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.optim.collocation import Links, solve_chains
from mbrl.optim.riccati import lqr
from mbrl.rollout.linearise import MeanStep
from mbrl.search.goal import Goal
from mbrl.search.limits import LimitPenalty

ITERATIONS = 40
PULL, ARRIVAL, LIMITS, PINNED = 0.05, 300.0, 30.0, 1e6  # weights, with that of d as the unit
FULL_ACTION = 0.95  # of the action's range: tanh reaches the limit itself only at infinity


@dataclass(frozen=True)
class Trajectory:
    """Near `states[t]` (T, size), d = `pre_tanh[t]` (T, m) + `gains[t]` (T, m, size) · error."""

    states: Array
    pre_tanh: Array
    gains: Array


class TrajectoryOptimiser:
    """Its `hold` is the trajectory of staying at the goal, by LQR over `horizon` steps."""

    def __init__(self, model: ForwardModel, goal: Goal, limits: LimitPenalty, horizon: int) -> None:
        self.step = MeanStep(model.transition()).linearise
        self.limits = limits
        self.actuators = model.spec.actuators
        self.scale = model.fitted.scale
        self.size = model.memory.size
        self.space = model.memory.space.extended(model.spec.n_actions)
        self.target = self.rows(goal.state, goal.action)
        n = model.spec.n_states
        self.weights = np.ones(self.size)
        self.weights[:n] = ~goal.free * (1 + np.minimum(goal.curvature * self.scale[:n] ** 2, 100))
        self.weights[n * (1 + model.memory.changes) :] = 0  # the past actions
        _, jacobian = self._step(self.target[None])
        self.persistence = abs(jacobian[0].diagonal())  # of each state, over a step at the goal
        gains, self._holding_cost = self._lqr(jacobian.repeat(horizon, 0))
        self.hold = self._plan(self.target[None], gains[:1])

    def rows(self, states: Array, actions: Array) -> Array:
        """Extended states and actions as the planner's variables (..., size + m)."""
        share = (actions - self.actuators.middle) / self.actuators.reach
        pre_tanh = np.arctanh(np.clip(share, -FULL_ACTION, FULL_ACTION))
        return np.concatenate([states / self.scale, pre_tanh], axis=-1)

    def guess(self, start: Array, steps: int, rng: np.random.Generator) -> Array:
        """Rows (steps + 1, size + m) that swing about on their way from `start` to the goal."""
        first = np.append(start / self.scale, self.target[self.size :])
        # The noise picks either way round a circle.
        last = self.space.nearest(self.target, first + rng.standard_normal(len(first)))
        time = np.linspace(0, 1, steps + 1)[:, None]
        swing = np.sin(np.pi * time * rng.uniform(1, 5) + rng.uniform(0, 2 * np.pi, len(first)))
        return first + time**2 * (last - first) + rng.uniform(0.2, 1) * np.sin(np.pi * time) * swing

    def plans(self, guesses: Sequence[Array]) -> list[Trajectory]:
        """A plan from each guess's first state, in as many steps. The cheapest come first."""
        lengths, size = [len(guess) for guess in guesses], self.size
        chain, ends = np.repeat(np.arange(len(guesses)), lengths), np.cumsum(lengths)
        start = np.vstack(guesses)
        weights = np.ones_like(start)
        weights[:, :size], weights[ends - 1, :size] = PULL * self.weights, ARRIVAL * self.weights
        targets = self.space.nearest(self.target, start[ends - 1])[chain]
        weights[ends - lengths, :size] = PINNED
        targets[ends - lengths, :size] = start[ends - lengths, :size]

        def links(z: Array) -> Links:
            depth, slope = self._in_limits(z)
            cost = (weights * np.square(z - targets) + LIMITS * depth**2).sum(1)
            gradient = weights * (z - targets) + LIMITS * depth * slope
            return Links(*self._step(z), cost, gradient, weights + LIMITS * slope**2)

        z, last, values = solve_chains(links, start, chain, ITERATIONS)
        plans = []
        for i in np.argsort(values)[: np.isfinite(values).sum()]:
            own = slice(ends[i] - lengths[i], ends[i] - 1)
            plans.append(self._plan(z[own], self._lqr(last.jacobian[own], self._holding_cost)[0]))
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

    def _in_limits(self, z: Array) -> tuple[Array, Array]:
        """How far up the state limits' ramps each entry is, and the slope there."""
        depth, slope, columns = np.zeros_like(z), np.zeros_like(z), self.limits.columns
        if columns:
            inside = self.limits.depth(torch.from_numpy(z[:, : self.size] * self.scale)).numpy()
            margin = np.where(inside < 0, *self.limits.margins)
            depth[:, columns], slope[:, columns] = (
                inside,
                (inside != 0) * self.scale[columns] / margin,
            )
        return depth, slope

    def _lqr(self, jacobians: Array, terminal: Array | None = None) -> tuple[Array, Array]:
        stage = np.diag(np.append(self.weights, np.ones(len(self.actuators))))
        gains, value = lqr(jacobians, stage, terminal)
        return np.nan_to_num(gains, posinf=0, neginf=0), value

    def _plan(self, z: Array, gains: Array) -> Trajectory:
        return Trajectory(z[:, : self.size] * self.scale, z[:, self.size :], gains / self.scale)
