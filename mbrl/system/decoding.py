"""The map between an environment's observations and the states that a model needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.episode import Episode
from mbrl.system.rotations import Values, like, module_of
from mbrl.system.spec import SystemSpec


@dataclass
class Dependents(Saveable, kind="Dependents"):
    """d entries of an observation that are functions of the states x, such as a fingertip's place:

    entries = offset + x slopes + (sin xH, cos xH) amplitudes
    """

    columns: np.ndarray  # (d,): their places in the observation
    offset: Array  # (d,)
    slopes: Array  # (n, d)
    harmonics: Array  # (n, h): H
    amplitudes: Array  # (2 h, d)

    def __call__(self, states: Values) -> Values:
        """(..., n) to (..., d)."""
        xp, phases = module_of(states), states @ like(states, self.harmonics)
        waves = xp.concatenate([xp.sin(phases), xp.cos(phases)], -1) @ like(states, self.amplitudes)
        return like(states, self.offset) + states @ like(states, self.slopes) + waves


@dataclass
class Decoding(Saveable, kind="Decoding"):
    """From observations as `raw` lists them to the states of `spec`.

    State i is the observation's entry `columns[i]`; or, where `cosines[i]` isn't negative, the
    angle whose sine and cosine stand in those two entries; or, where that entry is among the
    `dependents`, what the other states leave of it. That is a context, such as a target that shows
    only in the distance to it.

    Attributes:
        repeat: the plant's steps in a step of `spec`, for all of which an action is held.
    """

    raw: SystemSpec
    spec: SystemSpec
    columns: np.ndarray
    cosines: np.ndarray
    dependents: Dependents | None = None
    repeat: int = 1

    @classmethod
    def identity(cls, spec: SystemSpec) -> Self:
        return cls(spec, spec, np.arange(spec.n_states), np.full(spec.n_states, -1))

    @property
    def changes_entries(self) -> bool:
        """Whether the states are other numbers than the observations."""
        return self.dependents is not None or bool((self.cosines >= 0).any())

    @cached_property
    def implied(self) -> list[list[int]]:
        """The place of each state that a dependent entry implies, and that of the dependent."""
        if self.dependents is None:
            return []
        return np.argwhere(self.columns[:, None] == self.dependents.columns).tolist()

    def decode(self, observations: Array) -> Array:
        """(..., raw n) to (..., n). An infinity in any entry gives NaNs, and so stays a fault."""
        sound = np.isfinite(observations).all(-1, keepdims=True)
        observations = np.where(sound, observations, np.nan)
        own, cosines = observations[..., self.columns], observations[..., self.cosines]
        states = np.where(self.cosines >= 0, np.arctan2(own, cosines), own)
        if self.dependents is not None and self.implied:
            places, entries = np.transpose(self.implied)
            states[..., places] += own[..., places] - self.dependents(states)[..., entries]
        return states

    def encode(self, states: Values) -> Values:
        """The inverse of `decode`, for arrays or tensors."""
        if not self.changes_entries:
            return states
        xp, joined = module_of(states), np.flatnonzero(self.cosines >= 0)
        parts = [states, xp.sin(states[..., joined]), xp.cos(states[..., joined])]
        places = [self.columns, self.columns[joined], self.cosines[joined]]
        if self.dependents is not None:
            parts.append(self.dependents(states))
            places.append(self.dependents.columns)
        last = {column: i for i, column in enumerate(np.concatenate(places).tolist())}
        return xp.concatenate(parts, -1)[..., [last[column] for column in sorted(last)]]

    def episode(self, episode: Episode) -> Episode:
        """In the states and steps of `spec`. Its end may come part of the way through a step."""
        if not self.changes_entries and self.repeat == 1:
            return episode
        starts, rewards = np.arange(0, len(episode), self.repeat), episode.rewards
        return Episode(
            self.decode(episode.observations[[*starts, len(episode)]]),
            episode.actions[starts],
            None if rewards is None else np.add.reduceat(rewards, starts),
            episode.terminated,
        )
