"""The original PILCO's policy search: L-BFGS on the expected cost under moment matching."""

import copy
import itertools

import numpy as np
import torch
from torch import Tensor

from mbrl.core.progress import report
from mbrl.optim.base import TorchObjective
from mbrl.optim.lbfgs import LBFGS
from mbrl.policies.classic import ClassicNetwork
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import Forecast
from mbrl.rollout.moments.gaussian import Gaussian
from mbrl.rollout.moments.path import MomentSimulator
from mbrl.search.search import PolicySearch

RBF_CENTRES = 40


class MomentSearch:
    """Refines `ClassicNetwork` policies on the model, cost and starts of a `PolicySearch`."""

    def __init__(self, search: PolicySearch) -> None:
        self.search, self.simulate = search, MomentSimulator(search.model, search.rng)
        spec, starts = search.model.spec, search.starts.sample(4096, search.rng)
        starts = search.model.memory.at_rest(starts[0] + spec.difference(starts, starts[0]))
        covariance = np.atleast_2d(np.cov(starts.T))
        self.start = Gaussian(torch.tensor(starts.mean(0)), torch.tensor(covariance))

    def blank(self, teacher: NetworkPolicy) -> NetworkPolicy:
        """A policy that does nothing yet, with its RBF centres spread over where `teacher` goes."""
        visited = teacher.features(self.search.rollout(teacher, 16).states.flatten(0, 1))
        centres = visited[:1]
        while len(centres) < RBF_CENTRES:
            furthest = torch.cdist(visited, centres).amin(1).argmax()
            centres = torch.cat([centres, visited[furthest, None]])
        m, zeros = len(teacher.actuators), centres.new_zeros
        network = ClassicNetwork(
            centres,
            zeros(teacher.n_features),
            zeros(m, RBF_CENTRES),
            zeros(m, teacher.n_features),
            zeros(m),
        )
        return NetworkPolicy(teacher.memory, network, teacher.origin, teacher.scale)

    def improve(self, candidates: list[NetworkPolicy], iterations: int) -> NetworkPolicy:
        """A refined copy of the best candidate."""
        with torch.no_grad():
            losses = [self.loss(policy).nan_to_num(np.inf).item() for policy in candidates]
        policy, calls = copy.deepcopy(candidates[int(np.argmin(losses))]), itertools.count()

        def loss() -> Tensor:
            report("Improving the policy", next(calls) / (1.3 * iterations))
            return self.loss(policy)

        TorchObjective(loss, policy.parameters()).minimize(LBFGS(iterations, 1e-5))
        return policy

    def loss(self, policy: NetworkPolicy) -> Tensor:
        """The expected cost, in the units of the particles' `Objective`."""
        objective, (path, _) = self.search.objective, self._run(policy)
        total = self.simulate.costs(path, objective.cost)[0].sum() / objective.goal.cost_range
        if objective.limits:
            total = total + objective.limits.loss(self.simulate.cubature(path)[0]).mean()
        return total

    @torch.no_grad()
    def forecast(self, policy: NetworkPolicy) -> Forecast:
        """The spread sums the steps' deviations: a bound, since their correlation isn't known."""
        path, last = self._run(policy)
        mean, variance = self.simulate.costs(path, self.search.objective.cost)
        states, actions = self.simulate.bands(path, last)
        return Forecast(states, actions, mean.cumsum(0).numpy(), variance.sqrt().cumsum(0).numpy())

    def _run(self, policy: NetworkPolicy) -> tuple[Gaussian, Gaussian]:
        return self.simulate(self.start, self.simulate.closed_loop(policy), self.search.horizon)
