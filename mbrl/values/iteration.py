"""Fitted value iteration (Gordon, ICML 1995; Ernst, Geurts and Wehenkel, JMLR 2005).

Each iteration freezes the targets c + γ V(s′) of some steps, and fits the function to them. For a
Q-function, V(s′) is minᵤ Q(s′, u), and the steps may come from any policy. For a function of the
state alone, the steps must be the greedy ones, as a model can supply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, Self, TypeVar

import numpy as np

from mbrl.core.errors import Array


@dataclass(frozen=True)
class Steps:
    """n steps, each from a state to the `following` one. States and actions take any form.

    Attributes:
        terminal: (n,) whether nothing comes after the step. A time limit is no such end.
        continued: (n,) whether the next row is the next step of the same run.
    """

    states: np.ndarray
    actions: np.ndarray
    costs: Array
    following: np.ndarray
    terminal: np.ndarray
    continued: np.ndarray

    @classmethod
    def along(
        cls, paths: np.ndarray, actions: np.ndarray, costs: Array, *, terminated: bool = False
    ) -> Self:
        """From b runs: their states (b, T + 1, ...), actions (b, T, ...) and costs (b, T)."""
        continued = np.ones(costs.shape, bool)
        continued[:, -1] = False
        parts: list[np.ndarray] = [paths[:, :-1], actions, costs, paths[:, 1:]]
        parts += [~continued & terminated, continued]
        return cls(*(part.reshape(-1, *part.shape[2:]) for part in parts))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.costs)

    def some(self, rows: np.ndarray) -> Self:
        """These rows. A run is cut wherever they skip one."""
        *parts, continued = (getattr(self, f.name)[rows] for f in fields(self))
        return type(self)(*parts, continued & np.append(np.diff(rows) == 1, False))  # type: ignore[call-arg]

    def targets(self, values: Array, discount: float, trace: float = 0.0) -> Array:
        """The λ-returns (n,), from the `values` (n,) of the following states, with λ = `trace`:

        Gₜ = cₜ + γ ((1 − λ) V(sₜ₊₁) + λ Gₜ₊₁)
        """
        carried = trace * self.continued
        returns = self.costs + discount * (1 - carried) * np.where(self.terminal, 0, values)
        weights, reach = discount * carried, 1
        while weights.any():  # a prefix scan: each pass doubles the steps that a return has summed
            returns[:-reach] += weights[:-reach] * returns[reach:]
            weights[:-reach] *= weights[reach:]
            reach *= 2
        return returns


class ValueFunction(Protocol):
    """An approximation of the discounted cost to come."""

    def values(self, states: np.ndarray) -> Array:
        """(n,): the cost to come from each state, under the best action."""

    def fitted(self, steps: Steps, targets: Array) -> Self:
        """The function after a regression on the steps' `targets` (n,). It may be this object."""


Function = TypeVar("Function", bound=ValueFunction)


def fitted_iteration(
    function: Function,
    steps: Steps | Callable[[Function], Steps],
    discount: float,
    iterations: int,
    trace: float = 0.0,
) -> Function:
    """`function`, after so many backups.

    Args:
        steps: fixed ones, or a maker of new ones for each iteration's function.
        trace: λ. Above 0, values travel further in an iteration, but are those of the runs' own
            policy.
    """
    for _ in range(iterations):
        own = steps if isinstance(steps, Steps) else steps(function)
        targets = own.targets(function.values(own.following), discount, trace)
        function = function.fitted(own, targets)
    return function
