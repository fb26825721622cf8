"""The search for a policy on one fitted model."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.signal
import torch
from torch import Tensor

from mbrl.costs import Cost, step_costs
from mbrl.episode import Episode
from mbrl.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.network import NetworkPolicy
from mbrl.progress import report
from mbrl.rollout.compiled import CompiledSimulator, can_compile
from mbrl.rollout.particles import Particles, Rollout, Simulator
from mbrl.rollout.reference import TorchSimulator
from mbrl.search import seeding
from mbrl.search.goal import find_goal
from mbrl.search.objective import Limits, Objective
from mbrl.search.planner import Plan, Planner
from mbrl.search.starts import Starts

PLANS = 32
REDRAW = 5  # gradient steps on one set of particles
CLIP = 30.0
RATE = 0.02
FINALISTS = 4
NEAR_GOAL = 0.05  # the spread of the particles that start at the goal, in the states' scale


@dataclass(frozen=True)
class Engine:
    """How rollouts are computed. "compiled" falls to torch for parts that aren't built in."""

    rollouts: Literal["compiled", "torch"] = "compiled"
    device: str = "cpu"
    particles: int = 32
    iterations: int = 400


class PolicySearch:
    """Finds, refines and compares policies for `cost` over `horizon` steps of `model`."""

    def __init__(
        self,
        model: Dynamics,
        cost: Cost,
        episodes: Sequence[Episode],
        horizon: int,
        rng: np.random.Generator,
        starts: Starts | None = None,
        engine: Engine | None = None,
    ) -> None:
        self.model, self.episodes, self.horizon, self.rng = model, episodes, horizon, rng
        self.starts, self.engine = (starts or Starts()).fitted(model, episodes), engine or Engine()
        self.goal = find_goal(model, cost, episodes, rng)
        home = np.vstack([self.starts.states, self.goal.state[: model.spec.n_states]])  # type: ignore[list-item]
        self.objective = Objective(model, cost, self.goal, Limits(model, home))
        self.planner = Planner(model, self.goal, self.objective.limits, horizon)

    def improve(self, candidates: Sequence[NetworkPolicy]) -> NetworkPolicy:
        """Give each candidate a little refinement, and the best one the rest. They aren't changed.

        The result is never worse, on this model, than the best of them as it came.
        """
        finalists = list(candidates)
        if len(candidates) > 1:
            finalists = [self.refine(policy, self.engine.iterations // 8) for policy in candidates]
        winner = self.refine(self.best(finalists), self.engine.iterations)
        return self.best([*candidates, winner])

    def seeds(self) -> list[NetworkPolicy]:
        """A few promising RBF policies, each built on other plans."""
        report("Planning")
        plans = self._plans()
        particles = self.particles(2 * self.engine.particles)

        def policy(chosen: Sequence[Plan]) -> NetworkPolicy:
            return seeding.follow(self.model, self.planner.hold, chosen)

        groups: list[list[Plan]] = [[], *([plan] for plan in plans)]
        scores = self.scores([policy(group) for group in groups], particles)
        ranked = [groups[i] for i in np.argsort(scores, kind="stable")]
        # Where starts differ, one plan isn't enough: add others for as long as that helps.
        team, score = ranked[0], scores.min()
        while plans and len(team) < 6:
            scores = self.scores([policy([*team, plan]) for plan in plans], particles)
            if scores.min() > score - 0.03 * abs(score):
                break
            team, score = [*team, plans[scores.argmin()]], scores.min()
        return [policy(group) for group in [team, *ranked[1:FINALISTS]]]

    def refine(self, policy: NetworkPolicy, iterations: int) -> NetworkPolicy:
        """A copy of `policy` after this many steps of Adam on particle gradients."""
        policy, steps = self._placed(policy), itertools.count()
        simulate: Simulator

        def loss() -> Tensor:
            nonlocal simulate
            if (step := next(steps)) % REDRAW == 0:
                report("Improving the policy", step / iterations)
                simulate = self.simulator(
                    self.particles(self.engine.particles, holding=True), policy
                )
            return self.objective(simulate(policy, CLIP), policy).sum()

        if iterations:
            TorchObjective(loss, policy.parameters()).minimize(Adam(iterations, RATE))
        policy.network.cpu()
        return policy

    def best(self, policies: Sequence[NetworkPolicy]) -> NetworkPolicy:
        """The policy with the lowest loss on many fresh particles; the earliest in a tie."""
        if len(policies) == 1:
            return policies[0]
        particles = self.particles(8 * self.engine.particles, holding=True)
        return policies[int(self.scores(policies, particles).argmin())]

    @torch.no_grad()
    def scores(self, policies: Sequence[NetworkPolicy], particles: Particles) -> Array:
        """Each policy's mean loss on the same particles. One that isn't finite is infinite."""
        simulators: dict[type, Simulator] = {}
        losses = []
        for policy in map(self._placed, policies) if self.engine.device != "cpu" else policies:
            if (kind := type(policy.network)) not in simulators:
                simulators[kind] = self.simulator(particles, policy)
            losses.append(self.objective(simulators[kind](policy), policy).mean().item())
        return np.where(np.isfinite(losses), losses, np.inf)

    @torch.no_grad()
    def rollout(self, policy: NetworkPolicy, count: int, *, holding: bool = False) -> Rollout:
        """`count` fresh paths under `policy`, on the CPU."""
        paths = self.simulator(self.particles(count, holding=holding), policy)(self._placed(policy))
        return Rollout(paths.states.cpu(), paths.drives.cpu())

    def particles(self, count: int, *, holding: bool = False) -> Particles:
        """Fresh particles. With `holding`, some start near the goal, to learn to stay there."""
        start = self.model.memory.at_rest(self.starts.sample(count, self.rng))
        if holding:
            near, n = start[: count // 8], self.model.spec.n_states
            near[:] = self.goal.state
            near[:, :n] += (
                NEAR_GOAL * self.model.fitted.scale[:n] * self.rng.standard_normal((len(near), n))
            )
        return Particles.draw(self.model, start, self.horizon, self.rng)

    def simulator(self, particles: Particles, policy: NetworkPolicy) -> Simulator:
        on_cpu = self.engine.rollouts == "compiled" and self.engine.device == "cpu"
        if on_cpu and can_compile(particles.transition, policy):
            return CompiledSimulator(particles)
        return TorchSimulator(particles, self.engine.device)

    def _placed(self, policy: NetworkPolicy) -> NetworkPolicy:
        placed = copy.copy(policy)
        placed.network = copy.deepcopy(policy.network).to(self.engine.device)
        return placed

    def _plans(self) -> list[Plan]:
        """Plans of many lengths, from smooth random actions and from the best episodes' own."""
        shape = self.horizon, PLANS, self.model.spec.n_actions
        drives = scipy.signal.lfilter([0.4], [1, -0.8], self.rng.standard_normal(shape), axis=0)
        drives += self.planner.rest
        starts = self.starts.sample(PLANS, self.rng)
        ranked = sorted(self.episodes, key=lambda e: step_costs(self.objective.cost, e).mean())
        for i, episode in zip(range(0, PLANS, 4), itertools.cycle(ranked[:3])):
            actions = episode.actions[: self.horizon]
            drives[: len(actions), i] = self.planner.drives(actions)
        arrivals = np.ceil(self.horizon * np.geomspace(0.15, 0.6, PLANS)).astype(int)
        return self.planner.plans(self.model.memory.at_rest(starts), drives, arrivals)
