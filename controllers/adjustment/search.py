"""With a cost: policy search through the target's model, starting from the adjusted behaviour."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from controllers.adjustment.policy import AdjustedPolicy
from mbrl.models.coverage import representative
from mbrl.models.dynamics import Dynamics
from mbrl.policies.cloning import clone_policy
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Rollout
from mbrl.search.objective import Objective
from mbrl.search.search import PolicySearch
from mbrl.search.starts import Starts
from mbrl.system.costs import Cost, step_costs
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory

LONGEST_HORIZON = 200  # [steps of a plan]
LANDMARKS = 48  # states that stand for the source's paths
AS_GOOD = 0.25  # a trial whose cost is within this share of the source's has done its job
WORTHWHILE = 0.1  # the share of its loss that a search must save, to replace a sound adjustment


class Imitating(Objective):
    """The task's loss, plus `weight` for each step spent far from the source's paths.

    A step adds weight · d² / (1 + d²), where d is the distance to the nearest of the source's
    states, in their spread. It doesn't say when to be where, so a slower robot may take its time.
    """

    def __init__(
        self, task: Objective, paths: Sequence[Episode], model: Dynamics, weight: float
    ) -> None:
        super().__init__(model, task.cost, task.goal, task.limits)
        seen = np.vstack([episode.observations for episode in paths])
        self.weight, self.state_space = weight, model.spec.space
        spread = np.maximum(seen.std(0), model.fitted.scale[: self.n] / 10)
        self.spread = torch.tensor(self.state_space.select(1.0, spread))
        points = self._place(torch.tensor(seen))
        self.landmarks = points[representative(points.numpy(), 3 * LANDMARKS // 4)[:LANDMARKS]]

    def __call__(self, rollout: Rollout, policy: NetworkPolicy) -> Tensor:
        points = self._place(rollout.states[:, 1:, : self.n])
        nearest = torch.cdist(points.detach(), self.landmarks).argmin(-1)
        distance = (points - self.landmarks[nearest]).square().sum(-1)
        return super().__call__(rollout, policy) + self.weight * (distance / (1 + distance)).sum(1)

    def _place(self, states: Tensor) -> Tensor:
        return self.state_space.features(states / self.spread)


class CostSearch(PolicySearch):
    """A search through the target's `model` that balances `cost` against imitating the source."""

    def __init__(
        self,
        model: Dynamics,
        adjusted: AdjustedPolicy,
        cost: Cost,
        imitation: float,
        episodes: Sequence[Episode],
        rng: np.random.Generator,
    ) -> None:
        self.adjusted, paths = adjusted, adjusted.source.episodes
        longest = LONGEST_HORIZON * model.for_control().fitted.stride
        horizon = min(max(map(len, [*paths, *episodes])), longest)
        starts = Starts().fitted(model, [*paths, *episodes])
        super().__init__(model, cost, episodes, horizon, rng, starts)
        self.objective = Imitating(self.objective, paths, model, imitation)

    @functools.cached_property
    def start(self) -> NetworkPolicy:
        """The adjusted behaviour, in a form that has gradients."""
        spec, paths = self.model.spec, self.adjusted.source.episodes
        teacher = self.adjusted.replace(memory=Memory(spec), estimator=None, predictor=None)
        memory = Memory(spec, derived=self.model.memory.derived)
        return self.adopt(clone_policy(teacher, memory, paths, self.rng))

    def find(self, earlier: NetworkPolicy | None, *, replan: bool) -> NetworkPolicy:
        """The best policy from the adjusted one, an `earlier` result, and perhaps new plans."""
        fits = self.model.memory, self.start.memory
        kept = [self.adopt(earlier)] if earlier and earlier.memory in fits else []
        return self.improve([*kept, self.start, *(self.seeds() if replan else [])])

    def kept_up(self, trial: Episode) -> bool:
        """Whether a trial's states cost about as little as the source's dearest episode's."""

        def cost(episode: Episode) -> float:  # the source's actions may be in other units
            idle = Episode(episode.observations, np.tile(self.goal.action, (len(episode), 1)))
            return step_costs(self.objective.cost, idle).mean() - self.goal.cost

        return cost(trial) <= (1 + AS_GOOD) * max(map(cost, self.adjusted.source.episodes))

    def is_worthwhile(self, policy: NetworkPolicy) -> bool:
        """Whether the model expects clearly more of `policy` than of the adjusted behaviour."""
        new, old = self.scores([policy, self.start], self.batch(4 * self.engine.particles))
        return bool(new < (1 - WORTHWHILE) * old)
