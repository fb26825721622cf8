"""Policy search: stochastic gradient descent on particles, from a few initial policies."""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from mbrl.core.progress import report
from mbrl.core.threads import serial_torch
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import Batch
from mbrl.rollout.particles import Particles
from mbrl.search.adversary import Adversary
from mbrl.search.initial import initial_policies, regulator
from mbrl.search.problem import SearchProblem

RATE, CLIP = 0.02, 30.0  # of Adam, and of each particle's gradient (see `Simulator`)
REDRAW = 5  # gradient steps on one set of particles
HOLDING = 30  # [steps of a plan] that are refined after the goal is reached
SCHEDULED = 4  # the factor on the particles of a gain schedule over the context
LARGE = 100  # the entries in the Jacobian of a large plant's step


class PolicySearch(SearchProblem):
    """Finds and refines policies for a `SearchProblem`, whose arguments it takes.

    Where a gradient is dear, it takes fewer, over the steps that matter. That is so on a fast
    clock, and on a large plant that LQR alone brings to its goal, which then needs no plans.

    Args:
        adversary: the share of each action's reach by which an `Adversary` may push.
    """

    def __init__(self, *problem: Any, adversary: float = 0.0, **keywords: Any) -> None:
        super().__init__(*problem, **keywords)
        particles, iterations = self.engine.particles, self.engine.iterations
        if self.moving:  # each of many laws needs particles of its own, and all the iterations
            particles, iterations = SCHEDULED * particles, math.ceil(iterations / self.fineness)
        if adversary:  # the gains that it calls for are far from those of LQR
            iterations *= 2
        self.engine = replace(self.engine, particles=particles, iterations=iterations)
        bound = adversary * self.model.spec.actuators.reach
        self.adversary = Adversary(bound, self._loss, self.rng)

    @serial_torch()
    def seeds(self) -> list[NetworkPolicy]:
        """Fresh policies to `improve`."""
        report("Planning")
        return initial_policies(self) if self._regulator is None else [self._regulator]

    @serial_torch()
    def improve(self, candidates: Sequence[NetworkPolicy]) -> NetworkPolicy:
        """Give each candidate a little refinement, and the best one the rest. They aren't changed.

        The result is never worse, on this model, than the best of them as it came.
        """
        finalists, iterations = list(candidates), math.ceil(self.engine.iterations * self._effort)
        steps = self._steps_that_matter(candidates)
        if len(candidates) > 1:
            finalists = [self.refine(policy, iterations // 8, steps) for policy in candidates]
        winner = self.refine(self.best(finalists, steps), iterations, steps)
        return self.best([*candidates, winner])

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
        count = math.ceil(8 * self.engine.particles * self._effort)
        batch = self.adversary.shaken(self.batch(count, steps, holding=True))
        scores = [self.scores([own], self.adversary.attack(batch, own)) for own in policies]
        return policies[int(np.argmin(scores))]

    def _loss(self, batch: Batch, policy: NetworkPolicy) -> Tensor:
        return self.objective(*batch.run(policy, CLIP / self.fineness)).sum()

    @property
    def _size(self) -> float:
        """The work of a gradient, over that for a large plant."""
        spec = self.model.spec
        return spec.n_states * (spec.n_states + spec.n_actions) / LARGE

    @property
    def _effort(self) -> float:
        """The share of the engine's iterations and particles that is spent."""
        return self.fineness / (1 if self._regulator is None else self._size)

    @cached_property
    def _regulator(self) -> NetworkPolicy | None:
        """For a large plant, LQR, if that reaches the goal and holds it."""
        if self._size <= 1 or self.moving or self.model.spec.body:  # a body's turns need plans
            return None
        batch = self.batch(math.ceil(self.engine.particles / 2))
        policy = regulator(self, batch)
        # Plans are made on the mean, so they can't help with what only its draws get wrong.
        mean = Particles.nominal(self.model, batch.particles.start, self.horizon)
        settled = self.settling_time(policy, replace(batch, particles=mean))
        return policy if settled < self.horizon / 2 else None

    def _steps_that_matter(self, policies: Sequence[NetworkPolicy]) -> int:
        """Those in which the best of `policies` reaches the goal, and is seen to hold it."""
        if self._effort == 1 or self.seeder.setpoints:
            return self.horizon
        batch = self.batch(self.engine.particles)
        settled = self.settling_time(self.cheapest(policies, batch), batch)
        return min(int(settled + HOLDING / self.fineness), self.horizon)
