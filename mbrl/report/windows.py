"""Open-loop predictions of held-out episodes, by a model and by the baselines it should beat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.open_loop import Advance, open_loop
from mbrl.models.steps import context_changes
from mbrl.rollout.particles import Particles
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

PARTICLES = 32  # from each start


class Predictor(Protocol):
    """The part of a `ForwardModel` that predicts a mean."""

    @property
    def spec(self) -> SystemSpec: ...

    @property
    def memory(self) -> Memory: ...

    def estimate(self, episode: Episode) -> Array: ...

    def transition(self) -> Advance: ...

    def as_read(self, path: Array, last: Array) -> Array: ...


def split(
    episodes: Sequence[Episode], shares: Sequence[float]
) -> tuple[list[Episode], list[Episode]]:
    """The steps, cut at these shares of their number, and dealt to two lists in turn."""
    cuts, passed = np.round(sum(map(len, episodes)) * np.array([0, *shares, 1])).astype(int), 0
    parts: tuple[list[Episode], list[Episode]] = [], []
    for episode in episodes:
        own = np.clip(cuts - passed, 0, len(episode))
        for i, (a, b) in enumerate(pairwise(own)):
            if b > a:
                rows = episode.observations[a : b + 1], episode.actions[a:b]
                parts[i % 2].append(Episode(*rows, derived=episode.derived))
        passed += len(episode)
    return parts


@dataclass(frozen=True)
class Windows:
    """k stretches of H steps: how each starts, what was sent, and what was measured."""

    memory: Memory
    starts: Array  # (k, size): the model's estimates
    last: Array  # (k, n): the readings there
    actions: Array  # (H, k, m)
    measured: Array  # (H, k, n), with angles continued from the start

    @classmethod
    def of(
        cls,
        episodes: Sequence[Episode],
        model: Predictor,
        horizon: int,
        skip: int = 0,
        stride: int = 1,
    ) -> Self:
        """One from every `stride`th step of each episode, after its first `skip`."""
        parts = []
        for episode in episodes:
            path = model.spec.unwrap(episode.observations)
            first = np.arange(skip, len(episode) - horizon + 1, stride)
            rows = first + np.arange(horizon)[:, None]
            starts = model.estimate(episode)[first]
            parts.append((starts, path[first], episode.actions[rows], path[rows + 1]))
        joined = (np.concatenate(part, axis=-2) for part in zip(*parts, strict=True))
        return cls(model.memory, *joined)

    def thinned(self, most: int) -> Self:
        """At most this many of the stretches, evenly spread."""
        some = slice(None, None, -(-len(self.starts) // most))
        parts = self.starts, self.last, self.actions, self.measured
        return type(self)(self.memory, *(part[..., some, :] for part in parts))

    def holding(self, action: int, value: float) -> Self:
        """As if this action had been `value` throughout, in the memory too."""
        starts, actions, memory = self.starts.copy(), self.actions.copy(), self.memory
        n, m = memory.spec.n_states, memory.spec.n_actions
        starts[:, n * (1 + memory.changes) + action :: m] = actions[..., action] = value
        return replace(self, starts=starts, actions=actions)

    def error(self, predicted: Array) -> Array:
        """The RMS error (H, n) of predictions (H, k, n). One that diverged is infinitely wrong."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.sqrt(np.square(predicted - self.measured).mean(1))
        return np.where(np.isnan(errors), np.inf, errors)

    def by_holding(self) -> Array:
        """(H, k, n): no change at all."""
        return np.broadcast_to(self.last, self.measured.shape)

    def by_model(self, model: Predictor) -> Array:
        """(H, k, n): the model's mean, step after step. It is told the context."""
        path = open_loop(model.transition(), self.starts, self.actions, self._context)
        return model.as_read(path, self.last)

    @property
    def _context(self) -> Array:
        return context_changes(self.memory, self.starts, self.measured)

    def spread(self, model: ForwardModel) -> Array:
        """The standard deviation (H, k, n) that the model expects of its own errors."""
        (horizon, count, n), rng = self.measured.shape, np.random.default_rng(0)
        starts = np.repeat(self.starts, PARTICLES, axis=0)
        particles = Particles.draw(model, starts, horizon + 1, rng)
        path = open_loop(
            particles.transition,
            starts + particles.sensor[:, -1],
            np.repeat(self.actions, PARTICLES, axis=1),
            particles.process.swapaxes(0, 1)[:horizon] + self._context.repeat(PARTICLES, axis=1),
            particles.bounds,
        )
        read = model.as_read(path, np.repeat(self.last, PARTICLES, axis=0))
        spreads = read.reshape(horizon, count, PARTICLES, n).std(2, ddof=1)
        spread = np.hypot(spreads, model.fitted.sensor_sd)
        spread[0] = np.sqrt(model.step(self.starts, self.actions[0]).variance)
        return spread
