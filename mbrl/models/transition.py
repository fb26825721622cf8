"""One step of a model, on the extended state. Rollouts, planners and exports take this form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from mbrl.models.expansion import Expansion
from mbrl.system.space import StateSpace


@dataclass(frozen=True)
class OverPrior:
    """The sum of a user's equations and of what a regressor has `learned` beyond them."""

    prior: Callable[[Tensor], Tensor]
    learned: Callable[[Tensor], Tensor]

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.prior(inputs) + self.learned(inputs)


@dataclass(frozen=True, eq=False)
class Transition:
    """s′ = carry (s, u) + effect function(features(s, u)), for extended states s and actions u.

    Unless it `embeds` them, the function takes (s, u) as they are.
    """

    carry: Tensor  # (size, size + m)
    effect: Tensor  # (size, o)
    space: StateSpace  # of (s, u)
    function: Callable[[Tensor], Tensor]
    embeds: bool = True

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        """(..., size) and (..., m) to (..., size)."""
        both = torch.cat([states, actions], dim=-1)
        inputs = self.space.features(both) if self.embeds else both
        return both @ self.carry.T + self.function(inputs) @ self.effect.T

    def to(self, device: torch.device | str) -> Self:
        function = self.function
        if isinstance(function, Expansion):
            function = function.to(device)
        return replace(
            self, carry=self.carry.to(device), effect=self.effect.to(device), function=function
        )
