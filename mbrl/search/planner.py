"""Paths to the goal on the model's mean, with feedback gains, by iterative LQR.

A gradient through a whole episode rarely discovers a swing-up, and a saturating cost is flat far
from its goal. So the planner solves an easier problem, many times over in one batch:

    minimise  Σₜ (pull · eₜᵀ Q eₜ + effort · |dₜ − d*|²) + e_Tᵀ P e_T

where e is the distance from the goal, d is the drive (the action before its tanh), and P is the
cost of holding the goal from there on. The real cost then ranks the plans and refines them.
Reference: Li and Todorov, ICINCO 2004.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from mbrl.angles import wrap
from mbrl.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.rollout.linearise import linearise
from mbrl.search.goal import Goal
from mbrl.search.objective import Limits

ITERATIONS = 40
LIMIT_WEIGHT = 30.0
PULL = 0.05
EFFORT = 1.0
FULL_DRIVE = 0.95  # of the action's range: tanh reaches the limit itself only at infinity


@dataclass(frozen=True)
class Plan:
    """Near `states[t]` (T, size), drive = `drives[t]` (T, m) + `gains[t]` (T, m, size) · error."""

    states: Array
    drives: Array
    gains: Array


class _Paths(NamedTuple):
    """A batch of paths, time first. Errors and Jacobians are in units of the states' scale."""

    states: Array  # (T + 1, batch, size)
    drives: Array  # (T, batch, m)
    jacobians: Array  # (T, batch, size, size + m)


class Planner:
    def __init__(self, model: Dynamics, goal: Goal, limits: Limits, horizon: int) -> None:
        self.step, self.limits, self.target = linearise(model.transition()), limits, goal.state
        self.actuators, self.is_angle = model.spec.actuators, model.memory.is_angle
        self.scale, self.size = model.fitted.scale, model.memory.size
        self.rest = self.drives(goal.action)
        n = model.spec.n_states
        self.weights = np.ones(self.size)
        self.weights[:n] = ~goal.free * (1 + np.minimum(goal.curvature * self.scale[:n] ** 2, 100))
        self.weights[n * (1 + model.memory.changes) :] = 0

        held = self._roll(self.target[None], self.rest[None, None])
        staying = _Paths(
            *(
                np.repeat(part[:1], horizon + extra, 0)
                for part, extra in zip(held, (1, 0, 0), strict=True)
            )
        )
        gains, _, value = self._riccati(staying, np.diag(self.weights), np.array([horizon]), 1.0)
        self.hold, self.final = Plan(self.target[None], self.rest[None], gains[0]), value[0]

    def drives(self, actions: Array) -> Array:
        """The drives that give these actions (..., m), or as nearly as is wise."""
        share = (actions - self.actuators.middle) / self.actuators.reach
        return np.arctanh(np.clip(share, -FULL_DRIVE, FULL_DRIVE))

    @np.errstate(all="ignore")  # a path that diverges has an infinite cost, and is dropped
    def plans(self, starts: Array, drives: Array, arrivals: np.ndarray) -> list[Plan]:
        """Plans from `starts` (batch, size) and first guesses (T, batch, m), with these lengths."""
        paths = self._roll(starts, drives[: arrivals.max()])
        cost, stride = self._cost(paths, arrivals), np.full(len(starts), 0.5)
        for _ in range(ITERATIONS):
            damping = 0.1 * EFFORT * (1 / stride - 1)
            gains, shifts, _ = self._riccati(paths, self.final, arrivals, PULL, damping)
            tried = self._roll(
                starts, paths.drives + stride[:, None] * shifts, (gains, paths.states)
            )
            tried_cost = self._cost(tried, arrivals)
            better = tried_cost < cost
            for part, new in zip(paths, tried, strict=True):
                part[:, better] = new[:, better]
            cost[better] = tried_cost[better]
            stride = np.where(better, np.minimum(1.6 * stride, 1), stride / 3)
        gains, _, _ = self._riccati(paths, self.final, arrivals, 1.0)
        return [
            Plan(*(part[: arrivals[i], i] for part in (paths.states, paths.drives, gains)))
            for i in np.argsort(cost)
            if np.isfinite(cost[i]) and np.isfinite(gains[:, i]).all()
        ]

    def _roll(
        self, starts: Array, drives: Array, feedback: tuple[Array, Array] | None = None
    ) -> _Paths:
        drives, states = drives.copy(), np.empty((len(drives) + 1, *starts.shape))
        jacobians = np.empty((*states[1:].shape, self.size + len(self.rest)))
        states[0] = starts
        for t, drive in enumerate(drives):
            if feedback is not None:
                drive += np.einsum("bms,bs->bm", feedback[0][t], states[t] - feedback[1][t])
            action = self.actuators.middle + self.actuators.reach * np.tanh(drive)
            states[t + 1], jacobians[t] = self.step(states[t], action)
        jacobians[..., : self.size] *= self.scale
        jacobians[..., self.size :] *= (self.actuators.reach * (1 - np.tanh(drives) ** 2))[
            :, :, None
        ]
        return _Paths(states, drives, jacobians / self.scale[:, None])

    def _errors(self, paths: _Paths) -> tuple[Array, Array, Array]:
        """The distance from the goal, the depth in the limits' ramps, and that depth's slope."""
        errors = wrap(paths.states - self.target, self.is_angle) / self.scale
        depth, slope, columns = np.zeros_like(errors), np.zeros_like(errors), self.limits.columns
        if columns:
            inside = self.limits.depth(torch.from_numpy(paths.states)).numpy()
            margin = np.where(inside < 0, *self.limits.margins)
            depth[..., columns], slope[..., columns] = (
                inside,
                (inside != 0) * self.scale[columns] / margin,
            )
        return errors, depth, slope

    def _cost(self, paths: _Paths, arrivals: np.ndarray) -> Array:
        errors, depth, _ = self._errors(paths)
        steps = (PULL * self.weights * errors**2 + LIMIT_WEIGHT * depth**2)[:-1].sum(-1)
        steps += EFFORT * np.square(paths.drives - self.rest).sum(-1)
        last = errors[arrivals, np.arange(len(arrivals))]
        before = np.arange(len(steps))[:, None] < arrivals
        total = np.where(before, steps, 0).sum(0) + (last @ self.final * last).sum(-1)
        return np.nan_to_num(total, nan=np.inf, posinf=np.inf)

    def _riccati(
        self,
        paths: _Paths,
        final: Array,
        arrivals: np.ndarray,
        pull: float,
        damping: Array | float = 0.0,
    ) -> tuple[Array, Array, Array]:
        """Gains (T, batch, m, size), the step in the drives (T, batch, m), and P at the start.

        The state is extended by a constant 1, so that one matrix holds a quadratic's Hessian and
        gradient. Its rows are (state, 1, drive).
        """
        (steps, batch, m), s = paths.drives.shape, self.size
        errors, depth, slope = self._errors(paths)
        step = np.zeros((steps, batch, s + 1, s + 1 + m))
        step[..., :s, :s], step[..., :s, s + 1 :] = np.split(paths.jacobians, [s], axis=-1)
        step[..., s, s] = 1
        stage, x, u = (
            np.zeros((steps, batch, s + 1 + m, s + 1 + m)),
            np.arange(s),
            s + 1 + np.arange(m),
        )
        stage[..., x, x] = (pull * self.weights + LIMIT_WEIGHT * slope**2)[:-1]
        stage[..., u, u] = EFFORT + np.reshape(damping, (-1, 1))
        stage[..., x, s] = (pull * self.weights * errors + LIMIT_WEIGHT * slope * depth)[:-1]
        stage[..., u, s] = EFFORT * (paths.drives - self.rest)
        stage[..., s, :] = stage[..., :, s]
        end = np.zeros((batch, s + 1, s + 1))
        end[:, :s, :s] = final
        end[:, :s, s] = end[:, s, :s] = errors[arrivals, np.arange(batch)] @ final

        value, laws = end, np.zeros((steps, batch, m, s + 1))
        for t in reversed(range(steps)):
            both = stage[t] + step[t].mT @ value @ step[t]
            cross, own = both[:, s + 1 :, : s + 1], both[:, s + 1 :, s + 1 :]
            laws[t] = (
                -cross / own
                if m == 1
                else -np.linalg.pinv(np.nan_to_num(own), hermitian=True) @ cross
            )
            value = both[:, : s + 1, : s + 1] + cross.mT @ laws[t]
            value = np.where((t < arrivals)[:, None, None], (value + value.mT) / 2, end)
        laws[np.arange(steps)[:, None] >= arrivals] = 0
        return laws[..., :s] / self.scale, laws[..., s], value[:, :s, :s]
