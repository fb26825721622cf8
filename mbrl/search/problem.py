"""The stochastic optimal control problem on one fitted model, and policies' losses in it."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.threads import serial_torch
from mbrl.learner.outcome import SOLVED
from mbrl.models.base import ForwardModel
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.closed_loop import rehearse
from mbrl.rollout.engine import FINE, Batch, Engine
from mbrl.rollout.particles import Particles, Rollout
from mbrl.search.context import MovingGoal, goals_in_context
from mbrl.search.goal import Goal, find_goal
from mbrl.search.limits import LimitPenalty
from mbrl.search.objective import Objective
from mbrl.search.planner import TrajectoryOptimiser
from mbrl.search.scales import scaled_to_task
from mbrl.search.seeding import Seeder
from mbrl.search.starts import Starts
from mbrl.system.actuators import Limits
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.episode import Episode

NEAR_GOAL = 0.05  # the spread of the particles that start at the goal, in the states' scale


class SearchProblem:
    """The expected `cost` over `horizon` control steps of `model`, from the `starts`.

    On a fast clock there are three time steps: the plant's, the particles' and the plans'.

    Args:
        state_limits: those to keep away from, if not the spec's.
        goals: ranges of set-points to serve. `cost` must be a `GoalCost` aimed at their middle.

    Attributes:
        plant, model: the model at the control rate, and at the particles' step.
        steps, horizon: the horizon in the steps of each.
        fineness: the particles' step, as a share of a plan's.
        equilibria: (J, size) where the goal lies under many contexts; without context, just it.
        moving: if the goal moves nonlinearly with the context, each branch of it.
    """

    @serial_torch()
    def __init__(
        self,
        model: ForwardModel,
        cost: Cost,
        episodes: Sequence[Episode],
        horizon: int,
        rng: np.random.Generator,
        starts: Starts | None = None,
        engine: Engine | None = None,
        state_limits: Limits | None = None,
        goals: Limits | None = None,
    ) -> None:
        self.plant, self.model, self.rng = model, model.for_control(coarse=FINE), rng
        self.starts, self.engine = (starts or Starts()).fitted(model, episodes), engine or Engine()
        coarse, spec = model.for_control(), model.spec
        stride = coarse.fitted.stride
        self.fineness = self.model.fitted.stride / stride
        self.steps, self.horizon = horizon, -(-horizon // self.model.fitted.stride)
        self.episodes = episodes = [_thinned(episode, stride) for episode in episodes]

        context = self.starts.usual_context(spec)

        def goal_of(cost: Cost) -> Goal:
            return find_goal(coarse, cost, episodes, rng, context)

        start = episodes[0].observations[0]
        self.goal = goal = scaled_to_task(goal_of(cost), coarse, start, horizon * coarse.spec.dt)
        ends = [
            [goal_of(cast(GoalCost, cost).with_goal({name: end})) for end in pair]
            for name, pair in (goals or {}).items()
        ]
        branches = []
        if context[1].any():
            many = self.starts.sample(512, rng)
            branches = goals_in_context(many, goal, coarse, cost, episodes, rng)
        self.equilibria = branches[0][0] if branches else goal.state[None]

        homes = [self.starts.states, *(end.state for end in itertools.chain([goal], *ends))]
        homes += [states for states, _ in branches]
        limits = LimitPenalty(
            coarse.spec
            if state_limits is None
            else replace(coarse.spec, state_limits=state_limits),
            np.vstack([np.asarray(states)[..., : spec.n_states] for states in homes]),
            goal.scale,
        )
        self.objective = Objective(coarse, cost, goal, limits)
        self.planner = planner = TrajectoryOptimiser(coarse, goal, limits, -(-horizon // stride))

        moving = [MovingGoal(planner.rows(*at), planner.context, planner.space) for at in branches]
        weighed = goal.curvature * goal.scale[: spec.n_states] ** 2
        line = moving[0].line(planner.target, weighed) if moving else None
        self.moving = moving if line is None else []
        self.seeder = Seeder(coarse, planner, goals or {}, ends, line)

    @property
    def varies(self) -> bool:
        """Whether episodes differ widely in their start or their context."""
        return self.starts.ranges is not None or len(self.equilibria) > 1

    def batch(self, count: int, steps: int | None = None, *, holding: bool = False) -> Batch:
        """Fresh particles. With `holding`, some start near the goal, to learn to stay there."""
        start = self.model.memory.at_rest(self.starts.sample(count, self.rng))
        shift, n = self.seeder.setpoints.shift, self.model.spec.n_states
        setpoints, former_setpoints = self.rng.uniform(-1.1, 1.1, (2, count, len(shift)))
        if holding:  # at another goal than their own, if it can move
            near = start[: count // (2 if len(shift) else 8)]
            near[:] = np.resize(self.equilibria, near.shape)
            near[:, : shift.shape[1]] += former_setpoints[: len(near)] @ shift
            spread = NEAR_GOAL * np.minimum(self.goal.scale, self.model.fitted.scale)[:n]
            spread[self.planner.context] = 0
            near[:, :n] += spread * self.rng.standard_normal((len(near), n))
        start = self.model.memory.space.normalised(start)
        particles = Particles.draw(self.model, start, steps or self.horizon, self.rng)
        return Batch(particles, self.engine, setpoints)

    @torch.no_grad()
    def scores(self, policies: Sequence[NetworkPolicy], batch: Batch) -> Array:
        """Each policy's mean loss on the same particles. One that isn't finite is infinite."""
        losses = [self.objective(*batch.run(policy)).mean().item() for policy in policies]
        return np.where(np.isfinite(losses), losses, np.inf)

    def cheapest(self, policies: Sequence[NetworkPolicy], batch: Batch) -> NetworkPolicy:
        """The policy with the lowest score; the earliest in a tie."""
        return policies[int(self.scores(policies, batch).argmin()) if policies[1:] else 0]

    @torch.no_grad()
    def settling_time(self, policy: NetworkPolicy, batch: Batch) -> int:
        """The step after which three particles in four stay at the goal."""
        (paths, policy), goal = batch.run(policy), self.goal
        states = paths.states[:, :-1, : self.model.spec.n_states]
        costs = self.objective.step_costs(states, paths.pre_tanh, policy).numpy()
        away = ~(np.quantile(costs, 0.75, axis=0) < goal.cost + SOLVED * goal.cost_range)
        return int(np.flatnonzero(away).max(initial=0))

    @torch.no_grad()
    def rollout(self, policy: NetworkPolicy, count: int, *, holding: bool = False) -> Rollout:
        """`count` fresh paths under `policy`, with its goals as they are."""
        return Batch(self.batch(count, holding=holding).particles, self.engine).run(policy)[0]

    def at_full_rate(self, policy: NetworkPolicy, count: int) -> Rollout:
        """As `rollout`, through every control step, with the delay and the policy's estimator."""
        starts = self.plant.spec.space.normalised(self.starts.sample(count, self.rng))
        return rehearse(self.plant, policy, starts, self.steps, self.rng, self.engine)

    def adopt(self, policy: NetworkPolicy) -> NetworkPolicy:
        """A copy of an earlier policy that has this model's estimator."""
        policy = copy.copy(policy)
        policy.estimator = self.model.estimator
        policy.reset()
        return policy


def _thinned(episode: Episode, stride: int) -> Episode:
    """Every `stride`th observation, with the mean action between. A short episode stays whole."""
    if not (steps := len(episode) // stride) or stride == 1:
        return episode
    actions = episode.actions[: steps * stride].reshape(steps, stride, -1).mean(1)
    return Episode(episode.observations[::stride], actions)
