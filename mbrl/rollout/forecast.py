"""What a model expects of a policy, with bands."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Rollout
from mbrl.system.costs import Cost

BAND = (0.05, 0.5, 0.95)


@dataclass
class Forecast(Saveable, kind="Forecast"):
    """A prediction over T steps.

    Attributes:
        states, actions: (3, T + 1, n) and (3, T, m): the 5%, 50% and 95% quantiles.
        cost, spread: (T,) the mean and standard deviation of the cost summed up to each step.
    """

    states: Array
    actions: Array
    cost: Array
    spread: Array

    @classmethod
    @torch.no_grad()
    def of(cls, rollout: Rollout, policy: NetworkPolicy, cost: Cost) -> Self:
        states, actions = (
            rollout.states[..., : policy.spec.n_states],
            policy.squash(rollout.pre_tanh),
        )
        summed = cost(states[:, :-1], actions).cumsum(1)
        bands = (np.quantile(part.numpy(), BAND, axis=0) for part in (states, actions))
        return cls(*bands, summed.mean(0).numpy(), summed.std(0).numpy())  # type: ignore[call-arg]
