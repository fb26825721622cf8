"""A value function of the state, and a policy that proposes actions, as two small networks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.scaling import Scaling
from mbrl.system.space import StateSpace
from mbrl.values.iteration import Steps

CRITIC_WIDTH, ACTOR_WIDTH = 128, 64
FAR = 6.0  # standard deviations, at which an input is clipped
SMALL = 0.03  # of a large value: an error counts for more in a smaller one, as near a goal
RATE, BATCH, UPDATES = 2e-3, 256, 20  # Adam's, in each iteration


@dataclass
class ActorCritic(Saveable, kind="ActorCritic"):
    """Each network is a list of float32 weights and biases, for two hidden layers of SiLU units.

    Attributes:
        angles, attitude: the states' geometry.
        inputs: the scaling of the states' features.
        unit: the size of a large value.
    """

    angles: Sequence[int]
    attitude: Sequence[int]
    inputs: Scaling
    unit: float
    critic: list[Tensor]
    actor: list[Tensor]

    @classmethod
    def untrained(
        cls, space: StateSpace, states: Array, actions: int, unit: float, rng: np.random.Generator
    ) -> Self:
        """With values and actions of 0, for `states` (N, size) like these."""

        def layers(width: int, outputs: int) -> list[Tensor]:
            parts = []
            for a, b in itertools.pairwise([space.feature_size, width, width]):
                parts += [rng.normal(0, a**-0.5, (a, b)), rng.normal(0, 0.3, b)]
            parts += [np.zeros((width, outputs)), np.zeros(outputs)]
            return [torch.tensor(part, dtype=torch.float32) for part in parts]

        inputs = Scaling.of(torch.tensor(space.features(states)), space.feature_scale())
        networks = layers(CRITIC_WIDTH, 1), layers(ACTOR_WIDTH, actions)
        return cls(space.angles, space.attitude, inputs, unit, *networks)

    def values(self, states: Array) -> Array:
        """(n,) at states (n, size). Costs count from their floor, so none is below 0."""
        guesses = _run(self.critic, self.features(states))[:, 0].numpy(force=True)
        return self.unit * guesses.clip(min=0)

    def actions(self, states: Array) -> Array:
        """(n, m), from −1 to 1."""
        return _run(self.actor, self.features(states)).numpy(force=True).clip(-1, 1)

    def features(self, states: Array) -> Tensor:
        space = StateSpace(states.shape[1], tuple(self.angles), tuple(self.attitude))
        features = space.features(states) if self.angles or self.attitude else states
        mean, gain = self._scaling
        return torch.from_numpy(((features - mean) * gain).clip(-FAR, FAR).astype(np.float32))

    @cached_property
    def _scaling(self) -> tuple[Array, Array]:
        return self.inputs.mean.numpy(), self.inputs.gain.numpy()


class Training:
    """A `ValueFunction` that trains a copy of `start`. The actor imitates the steps' actions.

    The learning rate falls to zero over the last half of the `iterations`, so that both settle.
    """

    def __init__(self, start: ActorCritic, iterations: int, rng: np.random.Generator) -> None:
        critic, actor = ([p.clone() for p in part] for part in (start.critic, start.actor))
        self.networks, self._rng = replace(start, critic=critic, actor=actor), rng
        self._parameters = [*critic, *actor]
        self._optimiser = torch.optim.Adam(self._parameters, RATE, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimiser, lambda done: min(2 * (1 - done / iterations), 1)
        )

    def values(self, states: Array) -> Array:
        return self.networks.values(states)

    @torch.enable_grad()
    def fitted(self, steps: Steps, targets: Array) -> Self:
        networks, features = self.networks, self.networks.features(steps.states)
        values, actions = (
            torch.tensor(part).float() for part in (targets / networks.unit, steps.actions)
        )
        self._track(True)
        for rows in torch.from_numpy(self._rng.integers(len(steps), size=(UPDATES, BATCH))):
            x = features[rows]
            guess = _run(networks.critic, x)[:, 0]
            loss = ((guess - values[rows]).square() / (guess.detach().abs() + SMALL)).mean()
            loss += (_run(networks.actor, x) - actions[rows]).square().mean()
            loss.backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._track(False)
        self._schedule.step()
        return self

    def _track(self, gradients: bool) -> None:
        for parameter in self._parameters:
            parameter.requires_grad_(gradients)


def _run(layers: Sequence[Tensor], x: Tensor) -> Tensor:
    for i in range(0, len(layers), 2):
        x = torch.addmm(layers[i + 1], torch.nn.functional.silu(x) if i else x, layers[i])
    return x
