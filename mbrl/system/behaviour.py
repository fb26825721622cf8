"""A task that lasts a while, and that others may follow."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import InputError, as_positive
from mbrl.core.storage import Saveable
from mbrl.system.costs import GoalCost


@dataclass
class Behaviour(Saveable, kind="Behaviour"):
    """A built-in `cost`, and the `seconds` in which its goal is to be reached and held.

    A free body's goal counts from the place and the heading at which the behaviour begins. The goal
    is near where the states' weighted distance, √Σ (eᵢ / widthᵢ)² or √Σ weightᵢ eᵢ², is `within`.
    """

    cost: GoalCost
    seconds: float
    within: float = 0.15

    def __post_init__(self) -> None:
        if not isinstance(self.cost, GoalCost):
            raise InputError("A behaviour's cost must be a SaturatingCost or a QuadraticCost.")
        self.seconds = as_positive("A behaviour's seconds", self.seconds)
        self.within = as_positive("within", self.within)

    @property
    def steps(self) -> int:
        return max(round(self.seconds / self.cost.spec.dt), 1)

    def seen_from(self, frame: Tensor, states: Tensor) -> Tensor:
        body = self.cost.spec.places
        return body.seen_from(frame, states) if body else states

    def is_near(self, states: Tensor, times: float = 1.0) -> Tensor:
        """(...,) for states (..., n or more), at `times` the usual distance."""
        bound = self.cost.shape(states.new_tensor((times * self.within) ** 2))
        return self.cost(states[..., : self.cost.spec.n_states]) < bound

    def end_frame(self, states: Tensor) -> Tensor:
        """A body's frame (..., 1 + p) at `states`, or its goal's where that is named and near."""
        cost, body = self.cost, self.cost.spec.places
        assert body is not None
        goal = body.frame(cost.target)
        goal[0] = cost.goal.get("heading", goal[0])
        named = np.append(
            bool({"attitude", "heading"} & {*cost.weights}), cost.weight[body.position] > 0
        )
        share = self.is_near(states, 4)[..., None].to(states) * states.new_tensor(named)
        return torch.where(share > 0, states.new_tensor(goal), body.frame(states))
