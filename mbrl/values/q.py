"""What a Q-function over a few actions is, and the targets that it is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.values.iteration import Steps


@dataclass(frozen=True)
class Batch:
    """n steps to learn from, with states (n, d) and the numbers (n,) of their actions.

    Attributes:
        relevance: (n,) from 0 to 1, how likely the present policy is to pass each step.
        real: how many of the first steps the plant took. A model imagined the rest.
    """

    steps: Steps
    relevance: Array
    real: int
    discount: float

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest cost to come that such steps can add up to."""
        costs, terminal = self.steps.costs, self.steps.terminal
        possible = np.append(costs[~terminal] / (1 - self.discount), costs[terminal])
        return float(possible.min()), float(possible.max())

    def targets(self, steps: Steps, following: Array, trace: float) -> Array:
        """(k,) for some of the steps, from the action values (k, A) of their following states.

        They are λ-returns with λ = `trace`, cut wherever the next action isn't the greedy one
        (Watkins, 1989). So a value may travel several steps in one backup, and the fixed point is
        the optimal Q, whichever policy made the steps.
        """
        greedy = following.argmin(1)
        cut = replace(steps, continued=steps.continued & (greedy == np.roll(steps.actions, -1)))
        values = following[np.arange(len(steps)), greedy]
        return cut.targets(values, self.discount, trace).clip(*self.bounds)


class QFunction(Protocol):
    """The discounted cost to come after each of A actions, if the best ones follow."""

    def action_values(self, states: Array) -> Array:
        """(n, A) at states (n, d)."""

    def fitted(self, batch: Batch, iterations: int, rng: np.random.Generator) -> Self:
        """A copy after so many rounds of fitted Q-iteration."""

    def refined(self, times: int, parents: np.ndarray) -> Self:
        """A copy that is refined so many `times` in all. Action i begins as the former `parents[i]`."""
