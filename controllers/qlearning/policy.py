"""The greedy policy of a Q-function, and the one that explores round it."""

from collections import defaultdict
from typing import Any

import numpy as np

from controllers.qlearning.choices import ActionGrid, features
from mbrl.core.errors import Array, as_array
from mbrl.policies.base import StatePolicy
from mbrl.system.memory import Memory
from mbrl.values.q import QFunction
from mbrl.values.table import QTable

LONGEST_HOLD = 50  # [steps]
CELLS = 16  # along each state, in which an explorer counts its actions
MOST_REPEATS, LINGERING = 2.0, 0.2  # of that count; what a step adds that stays in its cell
ESCAPE = 20  # [steps] the longest hold that breaks out of a cycle


class QPolicy(StatePolicy, kind="QPolicy"):
    """Takes the action whose cost to come is the lowest.

    Attributes:
        q: the Q-function. Without one, it holds the safe action.
        choices: its `actions` (A, m) are those that it compares.
    """

    def __init__(self, memory: Memory, q: QFunction | None, fineness: int) -> None:
        super().__init__(memory)
        self.q, self.fineness, self.choices = q, fineness, ActionGrid(self.actuators, fineness)

    def action_values(self, states: Any) -> Array:
        """The discounted return (n, A) of each choice in `states` (n, size). Higher is better."""
        rows = as_array("states", states, ("batch", self.spec.n_states))
        return -self._costs(features(self.spec, rows))

    def act(self, state: Array) -> Array:
        if self.q is None:
            return self.actuators.resting_action
        return self.choices.actions[self._costs(features(self.spec, state[None])).argmin()]

    def _costs(self, rows: Array) -> Array:
        return self.q.action_values(rows) if self.q else np.zeros((len(rows), len(self.choices)))

    def state(self) -> dict[str, Any]:
        return {"memory": self.memory, "q": self.q, "fineness": self.fineness}


class QExplorer(QPolicy, kind="QExplorer"):
    """With the `chance` of a step, it holds a random action for a random time.

    Holds of k steps have odds of 1 / k², so some outlast a plant's inertia (εz-greedy: Dabney et
    al., ICLR 2021). An optimistic table learns only between trials, so it may repeat a step that
    looks new to it. The explorer then breaks out by a longer hold.
    """

    def __init__(
        self, memory: Memory, q: QFunction | None, fineness: int, chance: float, seed: int
    ) -> None:
        super().__init__(memory, q, fineness)
        self.chance, self.seed, self._rng = chance, seed, np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._held, self._left = 0, 0
        self._taken, self._last = defaultdict[tuple[bytes, int], float](float), (b"", 0)

    def act(self, state: Array) -> Array:
        if not self._left:
            row = features(self.spec, state[None])
            self._held, self._left = int(self._costs(row).argmin()), 1
            if self._is_cycling(row):
                self._hold(int(ESCAPE ** self._rng.random()))
            elif self._rng.random() < self.chance:
                self._hold(min(int(self._rng.zipf(2)), LONGEST_HOLD))
        self._left -= 1
        return self.choices.actions[self._held]

    def _hold(self, steps: int) -> None:
        self._held, self._left = int(self._rng.integers(len(self.choices))), steps

    def _is_cycling(self, row: Array) -> bool:
        """Whether an optimistic table keeps asking for the same action in the same place."""
        if not (isinstance(self.q, QTable) and self.q.optimism):
            return False
        sides = np.where(self.q.grids.categories, self.q.grids.categories, CELLS)
        place = np.floor(self.q.grids.unit(row) * sides).tobytes(), self._held
        self._taken[place] += LINGERING if place == self._last else 1
        self._last = place
        return self._taken[place] > MOST_REPEATS

    def state(self) -> dict[str, Any]:
        return super().state() | {"chance": self.chance, "seed": self.seed}
