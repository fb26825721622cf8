"""The search for a policy on one fitted model."""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.core.threads import serial_torch
from mbrl.learner.outcome import SOLVED
from mbrl.models.base import ForwardModel
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.closed_loop import rehearse
from mbrl.rollout.engine import Batch, Engine
from mbrl.rollout.particles import Particles, Rollout
from mbrl.search.adversary import Adversary
from mbrl.search.context import MovingGoal
from mbrl.search.goal import find_goal, goals_under
from mbrl.search.limits import LimitPenalty
from mbrl.search.objective import Objective
from mbrl.search.planner import Trajectory, TrajectoryOptimiser
from mbrl.search.scales import scaled_to_task
from mbrl.search.seeding import Seeder
from mbrl.search.starts import Starts
from mbrl.system.actuators import Limits
from mbrl.system.costs import Cost, step_costs
from mbrl.system.episode import Episode

PLANS, EPISODE_GUESSES = 28, 4  # guesses for the planner: random ones, and the best episodes
LENGTHS = 0.12, 0.8  # of the plans, as shares of the horizon
TEAM, FINALISTS = 6, 4  # the most plans in a policy, and the policies that get some refinement
RATE, CLIP = 0.02, 30.0  # of Adam, and of each particle's gradient (see `Simulator`)
REDRAW = 5  # gradient steps on one set of particles
FINE = 1 / 3  # the particles' step, as a share of that of a plan
HOLDING = 30  # [steps of a plan] that are refined after the goal is reached
NEAR_GOAL = 0.05  # the spread of the particles that start at the goal, in the states' scale
# LQR's weights on the action that are tried. For a goal that moves nonlinearly with the context,
# the widths that are tried too, and the factor on the particles.
EFFORTS, WIDTHS, SCHEDULED = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0), (0.25, 0.6), 4
LARGE = 400  # the entries in the Jacobian of a large plant's step


class PolicySearch:
    """Finds, refines and compares policies for `cost` over `horizon` steps of `model`.

    On a fast clock, plans take the model's coarse step. A policy that is to run at the full rate
    must be refined on a finer one, so it gets fewer iterations, over the steps that matter. So
    does that of a large plant which LQR alone brings to its goal, and which then needs no plans.

    Args:
        horizon: in control steps.
        state_limits: those to keep away from, if not the spec's.
        goals: ranges of set-points to serve. `cost` must be a `GoalCost` aimed at their middle.
        adversary: the share of each action's reach by which an `Adversary` may push.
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
        adversary: float = 0.0,
    ) -> None:
        self.plant, self.model, self.rng = model, model.for_control(coarse=FINE), rng
        self.starts, self.engine = (starts or Starts()).fitted(model, episodes), engine or Engine()
        model = model.for_control()
        self._fineness = self.model.fitted.stride / model.fitted.stride
        self.steps, self.horizon = horizon, -(-horizon // self.model.fitted.stride)
        self.episodes = episodes = [_thinned(e, model.fitted.stride) for e in episodes]
        horizon = -(-horizon // model.fitted.stride)
        context = self.starts.usual_context(model.spec)
        self.goal = find_goal(model, cost, episodes, rng, context)
        start, seconds = episodes[0].observations[0], self.steps * model.spec.dt
        self.goal = scaled_to_task(self.goal, model, start, seconds)
        ends = [
            [find_goal(model, cost.with_goal({name: end}), episodes, rng, context) for end in pair]  # type: ignore[attr-defined]
            for name, pair in (goals or {}).items()
        ]
        rests = [goal.state[: model.spec.n_states] for goal in itertools.chain([self.goal], *ends)]
        moved = []  # the states and actions at the goal under many contexts, on each branch
        if context[1].any():
            contexts = MovingGoal.contexts(model, self.goal, self.starts.sample(512, rng))
            moved = [
                goals_under(contexts, self.goal, model, cost, episodes, own) for own in (None, rng)
            ]
            rests += [state[: model.spec.n_states] for states, _ in moved for state in states]
        spec = replace(
            model.spec,
            state_limits=model.spec.state_limits if state_limits is None else state_limits,
        )
        limits = LimitPenalty(spec, np.vstack([self.starts.states, *rests]), self.goal.scale)  # type: ignore[list-item]
        self.objective = Objective(model, cost, self.goal, limits)
        self.planner = TrajectoryOptimiser(model, self.goal, limits, horizon)
        planner = self.planner
        self._moving = [
            MovingGoal(planner.rows(*at), planner.context, planner.space) for at in moved
        ]
        self._rests = moved[0][0] if moved else self.goal.state[None]
        weighed = self.goal.curvature * self.goal.scale[: spec.n_states] ** 2
        line = self._moving[0].line(planner.target, weighed) if moved else None
        if line is not None:
            self._moving = []
        elif moved:  # each of many laws needs particles of its own, and all the iterations
            engine = self.engine
            iterations = math.ceil(engine.iterations / self._fineness)
            particles = SCHEDULED * engine.particles
            self.engine = replace(engine, particles=particles, iterations=iterations)
        if adversary:  # the gains that it calls for are far from those of the seeds
            self.engine = replace(self.engine, iterations=2 * self.engine.iterations)
        self.seeder = Seeder(model, planner, goals or {}, ends, line)
        self.adversary = Adversary(adversary * spec.actuators.reach, self._loss, rng)

    @property
    def varies(self) -> bool:
        """Whether episodes differ widely in their start or their context."""
        return self.starts.ranges is not None or len(self._rests) > 1

    @serial_torch()
    def improve(self, candidates: Sequence[NetworkPolicy]) -> NetworkPolicy:
        """Give each candidate a little refinement, and the best one the rest. They aren't changed.

        The result is never worse, on this model, than the best of them as it came.
        """
        finalists, iterations = list(candidates), math.ceil(self.engine.iterations * self._effort)
        steps = self._settling(candidates)
        if len(candidates) > 1:
            finalists = [self.refine(policy, iterations // 8, steps) for policy in candidates]
        winner = self.refine(self.best(finalists, steps), iterations, steps)
        return self.best([*candidates, winner])

    @serial_torch()
    def seeds(self) -> list[NetworkPolicy]:
        """A few promising RBF policies, each built on other plans."""
        report("Planning")
        if self._regulator is not None:
            return [self._regulator]
        plans, follow = self._plans(), self.seeder.follow
        batch = self.batch(math.ceil(2 * self.engine.particles * max(self._fineness, 0.5)))
        groups: list[list[Trajectory]] = [[], *([plan] for plan in plans)]
        scores = self.scores([follow(group) for group in groups], batch)
        ranked = [groups[i] for i in np.argsort(scores, kind="stable")]
        # Where starts differ, one plan isn't enough: add others for as long as that helps.
        team, score = ranked[0], scores.min()
        while plans and len(team) < TEAM:
            scores = self.scores([follow([*team, plan]) for plan in plans], batch)
            if not scores.min() < score - 0.03 * abs(score):
                break
            team, score = [*team, plans[scores.argmin()]], scores.min()
        seeds = [follow(group) for group in [team, *ranked[1:FINALISTS]]]
        if len(self._rests) > 1 and not self._moving:  # feedback alone may reach every goal
            seeds = [self._cheapest(self._regulators(), batch), *seeds[: FINALISTS - 1]]
        for goal in self._moving:
            tried = [
                self.seeder.scheduled(goal, *pair) for pair in itertools.product(EFFORTS, WIDTHS)
            ]
            seeds = [self._cheapest(tried, batch), *seeds[: FINALISTS - 2]]
        return seeds

    def refine(
        self, policy: NetworkPolicy, iterations: int, steps: int | None = None
    ) -> NetworkPolicy:
        """A copy of `policy` after Adam on the gradients of particles, which run for `steps`."""
        policy, calls = copy.deepcopy(policy), itertools.count()
        batch: Batch

        def loss() -> Tensor:
            nonlocal batch
            if (call := next(calls)) % REDRAW == 0:
                report("Improving the policy", call / iterations)
                batch = self.batch(self.engine.particles, steps, holding=True)
                batch = self.adversary.attack(self.adversary.shaken(batch), policy)
            return self._loss(batch, policy)

        if iterations:
            TorchObjective(loss, policy.parameters()).minimize(Adam(iterations, RATE))
        return policy

    def best(self, policies: Sequence[NetworkPolicy], steps: int | None = None) -> NetworkPolicy:
        """The policy with the lowest loss on many fresh particles; the earliest in a tie."""
        if len(policies) == 1:
            return policies[0]
        batch = self.batch(
            math.ceil(8 * self.engine.particles * self._effort), steps, holding=True
        )
        batch = self.adversary.shaken(batch)
        scores = [self.scores([own], self.adversary.attack(batch, own)) for own in policies]
        return policies[int(np.argmin(scores))]

    @torch.no_grad()
    def scores(self, policies: Sequence[NetworkPolicy], batch: Batch) -> Array:
        """Each policy's mean loss on the same particles. One that isn't finite is infinite."""
        losses = [self.objective(*batch.run(policy)).mean().item() for policy in policies]
        return np.where(np.isfinite(losses), losses, np.inf)

    @torch.no_grad()
    def rollout(self, policy: NetworkPolicy, count: int, *, holding: bool = False) -> Rollout:
        """`count` fresh paths under `policy`, with its goals as they are."""
        return Batch(self.batch(count, holding=holding).particles, self.engine).run(policy)[0]

    def at_full_rate(self, policy: NetworkPolicy, count: int) -> Rollout:
        """As `rollout`, through every control step, with the delay and the policy's estimator."""
        return rehearse(
            self.plant,
            policy,
            self.plant.spec.space.normalised(self.starts.sample(count, self.rng)),
            self.steps,
            self.rng,
            self.engine,
        )

    def adopt(self, policy: NetworkPolicy) -> NetworkPolicy:
        """A copy of an earlier policy that has this model's estimator."""
        policy = copy.copy(policy)
        policy.estimator = self.model.estimator
        policy.reset()
        return policy

    def batch(self, count: int, steps: int | None = None, *, holding: bool = False) -> Batch:
        """Fresh particles. With `holding`, some start near the goal, to learn to stay there."""
        start = self.model.memory.at_rest(self.starts.sample(count, self.rng))
        shift, n = self.seeder.setpoints.shift, self.model.spec.n_states
        setpoints, former_setpoints = self.rng.uniform(-1.1, 1.1, (2, count, len(shift)))
        if holding:  # at another goal than their own, if it can move
            near = start[: count // (2 if len(shift) else 8)]
            near[:] = np.resize(self._rests, near.shape)
            near[:, : shift.shape[1]] += former_setpoints[: len(near)] @ shift
            spread = NEAR_GOAL * np.minimum(self.goal.scale, self.model.fitted.scale)[:n]
            spread[self.planner.context] = 0
            near[:, :n] += spread * self.rng.standard_normal((len(near), n))
        start = self.model.memory.space.normalised(start)
        return Batch(
            Particles.draw(self.model, start, steps or self.horizon, self.rng),
            self.engine,
            setpoints,
        )

    def _loss(self, batch: Batch, policy: NetworkPolicy) -> Tensor:
        return self.objective(*batch.run(policy, CLIP / self._fineness)).sum()

    @property
    def _size(self) -> float:
        """The work of a gradient, as a share of a large plant's. It grows with the data needed."""
        spec = self.model.spec
        return (spec.n_states * (spec.n_states + spec.n_actions) / LARGE) ** 1.5

    @property
    def _effort(self) -> float:
        """The share of the engine's iterations and particles that is spent."""
        return self._fineness / (1 if self._regulator is None else self._size)

    @cached_property
    def _regulator(self) -> NetworkPolicy | None:
        """For a large plant, the best LQR policy, if that reaches the goal and holds it."""
        if self._size <= 1 or self._moving or self.planner.period:
            return None
        batch = self.batch(self.engine.particles // 2)
        policy = self._cheapest(self._regulators(), batch)
        return policy if self._arrival(policy, batch) < self.horizon / 2 else None

    def _regulators(self) -> list[NetworkPolicy]:
        holds = (self.planner.holds(self.planner.target[None], effort) for effort in EFFORTS)
        return [self.seeder.follow([], hold) for hold in holds]

    def _cheapest(self, policies: Sequence[NetworkPolicy], batch: Batch) -> NetworkPolicy:
        return policies[int(self.scores(policies, batch).argmin()) if policies[1:] else 0]

    def _settling(self, policies: Sequence[NetworkPolicy]) -> int:
        """The steps in which the best of `policies` reaches the goal, and is seen to hold it."""
        if self._effort == 1 or self.seeder.setpoints:
            return self.horizon
        batch = self.batch(self.engine.particles)
        arrival = self._arrival(self._cheapest(policies, batch), batch)
        return min(int(arrival + HOLDING / self._fineness), self.horizon)

    @torch.no_grad()
    def _arrival(self, policy: NetworkPolicy, batch: Batch) -> int:
        """The step after which three particles in four stay at the goal."""
        (paths, policy), goal = batch.run(policy), self.goal
        states = paths.states[:, :-1, : self.model.spec.n_states]
        costs = self.objective.step_costs(states, paths.pre_tanh, policy).numpy()
        away = ~(np.quantile(costs, 0.75, axis=0) < goal.cost + SOLVED * goal.cost_range)
        return int(np.flatnonzero(away).max(initial=0))

    def _plans(self) -> list[Trajectory]:
        """Plans of many lengths, from random guesses and from the best episodes."""
        memory, spec, planner = self.model.memory, self.model.spec, self.planner
        starts = memory.at_rest(self.starts.sample(PLANS, self.rng))
        lengths = np.ceil(self.horizon * self._fineness * np.geomspace(*LENGTHS, PLANS)).astype(int)
        guesses = [
            planner.guess(x, steps, self.rng) for x, steps in zip(starts, lengths, strict=True)
        ]
        costed = [(step_costs(self.objective.cost, episode), episode) for episode in self.episodes]
        for costs, episode in sorted(costed, key=lambda pair: pair[0].mean())[:EPISODE_GUESSES]:
            if (steps := costs[: lengths[-1]].argmin() + 1) > 1:
                states = memory.extend(spec.unwrap(episode.observations), episode.actions)
                guesses.append(planner.rows(states[:steps], episode.actions[:steps]))
        return planner.plans(guesses)


def _thinned(episode: Episode, stride: int) -> Episode:
    """Every `stride`th observation, with the mean action between. A short episode stays whole."""
    if not (steps := len(episode) // stride) or stride == 1:
        return episode
    actions = episode.actions[: steps * stride].reshape(steps, stride, -1).mean(1)
    return Episode(episode.observations[::stride], actions)
