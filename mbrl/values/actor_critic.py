"""A value function of the state, and a policy that proposes actions, as two small networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.perceptron import initial_layers, perceptron
from mbrl.models.scaling import Scaling
from mbrl.optim.training import Trainer, annealed
from mbrl.system.space import StateSpace
from mbrl.values.iteration import Steps

CRITIC_WIDTH, ACTOR_WIDTH = 128, 64
FAR = 6.0  # standard deviations, at which an input is clipped
SMALL = 0.03  # of a large value: an error counts for more in a smaller one, as near a goal
RATE, BATCH, UPDATES = 2e-3, 256, 20  # Adam's, in each iteration


@dataclass
class ActorCritic(Saveable, kind="ActorCritic"):
    """Each network is a `perceptron` with two hidden layers.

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
        inputs = Scaling.of(torch.tensor(space.features(states)), space.feature_scale())
        critic = initial_layers([space.feature_size, CRITIC_WIDTH, CRITIC_WIDTH, 1], rng)
        actor = initial_layers([space.feature_size, ACTOR_WIDTH, ACTOR_WIDTH, actions], rng)
        return cls(space.angles, space.attitude, inputs, unit, critic, actor)

    def values(self, states: Array) -> Array:
        """(n,) at states (n, size). Costs count from their floor, so none is below 0."""
        guesses = perceptron(self.critic, self.features(states))[:, 0].numpy(force=True)
        return self.unit * guesses.clip(min=0)

    def actions(self, states: Array) -> Array:
        """(n, m), from −1 to 1."""
        return perceptron(self.actor, self.features(states)).numpy(force=True).clip(-1, 1)

    def features(self, states: Array) -> Tensor:
        space = StateSpace(states.shape[1], tuple(self.angles), tuple(self.attitude))
        features = space.features(states) if self.angles or self.attitude else states
        mean, gain = self._scaling
        return torch.from_numpy(((features - mean) * gain).clip(-FAR, FAR).astype(np.float32))

    @cached_property
    def _scaling(self) -> tuple[Array, Array]:
        return self.inputs.mean.numpy(), self.inputs.gain.numpy()


class Training:
    """A `ValueFunction` that trains a copy of `start`, in so many `iterations`.

    The actor imitates the steps' actions.
    """

    def __init__(self, start: ActorCritic, iterations: int, rng: np.random.Generator) -> None:
        critic, actor = ([p.clone() for p in part] for part in (start.critic, start.actor))
        self.networks, self._rng = replace(start, critic=critic, actor=actor), rng
        self._trainer = Trainer([*critic, *actor])
        self._rates = (annealed(RATE, done / iterations) for done in range(iterations))

    def values(self, states: Array) -> Array:
        return self.networks.values(states)

    def fitted(self, steps: Steps, targets: Array) -> Self:
        networks, features = self.networks, self.networks.features(steps.states)
        values = torch.tensor(targets / networks.unit).float()
        actions = torch.tensor(steps.actions).float()

        def loss(rows: Tensor) -> Tensor:
            x = features[rows]
            guess = perceptron(networks.critic, x)[:, 0]
            critic = (guess - values[rows]).square() / (guess.detach().abs() + SMALL)
            return critic.mean() + (perceptron(networks.actor, x) - actions[rows]).square().mean()

        batches = torch.from_numpy(self._rng.integers(len(steps), size=(UPDATES, BATCH)))
        self._trainer.train(loss, batches, next(self._rates))
        return self
