"""The baseline that a model should beat: a plain ARX model, with its order tuned.

It shares nothing with the models' own fits, so that a fault in those shows beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.models.open_loop import Advance
from mbrl.report.windows import Windows, split
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

ORDERS = range(1, 17)
MOST_ROWS, MOST_STARTS = 10_000, 200


@dataclass(frozen=True)
class ARX:
    """Δx = (s, u, 1) `slopes`, by least squares, where s holds the last `order` observations."""

    memory: Memory
    slopes: Array  # (size + m + 1, n)

    @classmethod
    def fit(cls, spec: SystemSpec, episodes: Sequence[Episode], order: int) -> Self:
        memory, inputs, changes = Memory(spec, order - 1, order - 1), [], []
        stride = 1 + sum(map(len, episodes)) // MOST_ROWS
        for episode in episodes:
            path = spec.unwrap(episode.observations)
            rows = slice(order - 1 + bool(episode.derived), None, stride)
            inputs.append(np.c_[memory.extend(path, episode.actions)[:-1], episode.actions][rows])
            changes.append(np.diff(path, axis=0)[rows])
        x, y = np.vstack(inputs), np.vstack(changes)
        y[:, spec.index(spec.context)] = 0
        if not len(x):
            return cls(memory, np.zeros((x.shape[1] + 1, spec.n_states)))
        sd = np.where(np.ptp(x, axis=0) > 0, x.std(0), np.inf)
        slopes = np.linalg.lstsq((x - x.mean(0)) / sd, y, rcond=1e-9)[0] / sd[:, None]
        return cls(memory, np.vstack([slopes, y.mean(0) - x.mean(0) @ slopes]))

    @classmethod
    def tuned(
        cls, spec: SystemSpec, episodes: Sequence[Episode], horizon: int, most: int = ORDERS[-1]
    ) -> Self:
        """With the order that best predicts the last quarter of the steps, `horizon` ahead.

        It is at `most` this.
        """
        early, late = split(episodes, [3 / 4])
        longest, width = max(map(len, late)), spec.n_states + spec.n_actions
        horizon = max(min(horizon, longest // 2), 1)
        most = min(most, longest - horizon, sum(map(len, early)) // (2 * width))
        orders = ORDERS[: max(most, 1)]
        losses = [cls.fit(spec, early, k)._loss(late, horizon, len(orders) - 1) for k in orders]
        return cls.fit(spec, episodes, orders[int(np.argmin(losses))])

    @property
    def order(self) -> int:
        return self.memory.depth + 1

    @property
    def spec(self) -> SystemSpec:
        return self.memory.spec

    def estimate(self, episode: Episode) -> Array:
        return self.memory.extend(self.spec.unwrap(episode.observations), episode.actions)

    def transition(self) -> Advance:
        carry, enter = self.memory.shift()
        step = torch.tensor(np.pad(carry.T, [(0, 1), (0, 0)]) + self.slopes @ enter.T)
        return lambda states, actions: torch.cat([states, actions], -1) @ step[:-1] + step[-1]

    def as_read(self, path: Array, last: Array) -> Array:
        return path[..., : self.spec.n_states]

    def _loss(self, episodes: Sequence[Episode], horizon: int, skip: int) -> float:
        """The log of the error, averaged over the states and horizons."""
        windows = Windows.of(episodes, self, horizon, skip).thinned(MOST_STARTS)
        errors = np.delete(
            windows.error(windows.by_model(self)), self.spec.index(self.spec.context), 1
        )
        return float(np.log(errors + 1e-300).mean())
