"""What a Q-function over a few actions is, and the targets that it is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.values.iteration import Steps


class QFunction(Protocol):
    """The discounted cost to come after each of A actions, if the best ones follow."""

    @property
    def details(self) -> dict[str, float]:
        """Its size, for a trial's record, if that changes."""

    def action_values(self, states: Array) -> Array:
        """(n, A) at states (n, d)."""

    def fitted(self, batch: "Batch", iterations: int, rng: np.random.Generator) -> Self:
        """A copy after so many rounds of fitted Q-iteration."""

    def refined(self, times: int, parents: np.ndarray) -> Self:
        """A copy refined so many `times` in all, whose action i begins as its `parents[i]`."""


class Imagine(Protocol):
    def __call__(self, q: QFunction, runs: int, length: int) -> tuple[Steps, np.ndarray]:
        """A model's steps under the policy of `q`, and the real step that each branched off."""


@dataclass(frozen=True)
class Batch:
    """n real steps, with states (n, d) and the numbers (n,) of their actions.

    Attributes:
        relevance: (n,) from 0 to 1, how likely the present policy is to pass each step.
        imagine: the source of further steps, if there is a model.
        cautious: whether returns count what random actions lead to. The optimal Q of a plant that
            can fail is flat up to the brink, so its policy keeps no margin for an error.
        optimism: a table's exploration bonus for an action that was never tried nearby.
        device: where a network is trained on them.
    """

    steps: Steps
    relevance: Array
    discount: float
    imagine: Imagine | None = None
    cautious: bool = False
    optimism: float = 0.0
    device: str = "cpu"

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest cost to come that such steps can add up to."""
        costs, terminal = self.steps.costs, self.steps.terminal
        possible = np.append(costs[~terminal] / (1 - self.discount), costs[terminal])
        return float(possible.min()), float(possible.max())

    def targets(self, steps: Steps, following: Array, trace: float) -> Array:
        """The λ-returns (k,) of any steps, from the action values (k, A) of their next states.

        They are cut wherever the next action isn't the greedy one, so their fixed point is the
        optimal Q, whichever policy made the steps (Watkins, 1989). Cautious ones aren't cut (Peng
        and Williams, 1996).
        """
        greedy = following.argmin(1)
        if not self.cautious:
            follows = greedy == np.roll(steps.actions, -1)
            steps = replace(steps, continued=steps.continued & follows)
        values = following[np.arange(len(steps)), greedy]
        return steps.targets(values, self.discount, trace).clip(*self.bounds)
