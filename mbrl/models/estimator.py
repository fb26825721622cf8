"""Estimators: from readings and the actions that were sent, to the state that a model needs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.memory import Memory


class Tracker(Protocol):
    """An estimator at work in one episode, or in a batch of them. It uses no future sample."""

    def observe(self, reading: Array, derived: Sequence[str]) -> Array:
        """The extended state (..., size), given a finite `reading` (..., n).

        Its entries for the `derived` velocities are to be ignored.
        """

    def miss(self) -> None:
        """A step has passed without a reading."""

    def applied(self, action: Array) -> None:
        """The action (..., m) of this step. A later call in the same step replaces it."""

    @property
    def present(self) -> Array:
        """The state (..., n) at the last reading, whose measured entries are that reading's."""


class Estimator(Protocol):
    """What a policy needs to know, beside its `Memory`, to follow a plant."""

    def track(self, memory: Memory) -> Tracker:
        """Begin an episode, whose states are to be laid out by `memory`."""


class Lags:
    """The plain `Tracker`: it stacks recent readings and actions, and differences positions."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self._missed = memory, 0
        self._readings: list[Array] = []
        self._actions: list[Array] = []
        self.present = np.zeros(memory.spec.n_states)

    def observe(self, reading: Array, derived: Sequence[str]) -> Array:
        spec, depth = self.memory.spec, self.memory.depth + bool(derived)
        if not depth and self.memory.size == spec.n_states:
            self.present, self._readings, self._actions, self._missed = reading, [reading], [], 0
            return reading.copy()
        if self._readings and self._missed:
            # Bridge unreadable steps by a straight line, lest they look like a burst of speed.
            slope = spec.difference(reading, self._readings[-1]) / (self._missed + 1)
            for back in range(min(self._missed, depth), 0, -1):
                self._readings.append(reading - back * slope)
                self._actions.append(self._actions[-1])
        self._missed = 0
        self._readings.append(reading)
        stale = max(0, len(self._readings) - 1 - depth)
        del self._readings[:stale], self._actions[:stale]
        states = spec.derive(np.stack(self._readings, -2), derived)
        actions = np.reshape(self._actions, (-1, *reading.shape[:-1], spec.n_actions))
        self.present = states[..., -1, :]
        return self.memory.extend(states, np.moveaxis(actions, 0, -2))[..., -1, :]

    def miss(self) -> None:
        self._missed += 1

    def applied(self, action: Array) -> None:
        if self._readings:
            self._actions[len(self._readings) - 1 :] = [action.copy()]


def tracker_of(memory: Memory, estimator: Estimator | None) -> Tracker:
    return Lags(memory) if estimator is None else estimator.track(memory)
