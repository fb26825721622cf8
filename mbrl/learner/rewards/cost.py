"""A cost fitted to an environment's rewards, and the regression that is its last resort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.compiled.linearise import MeanStep, with_slope
from mbrl.models.expansion import Expansion
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.transition import Transition
from mbrl.system.decoding import Dependents
from mbrl.system.space import StateSpace

TRUSTED = 0.25  # how far past the data's range a regression keeps its slope, as a share of it
SOFTNESS = 0.01  # of the costs' range: a prediction below the best seen counts by its logarithm
MOST_ROWS = 3000


@dataclass
class LearnedCost(Saveable, kind="LearnedCost"):
    """cost = function((states, dependents, actions) mix), for one step of the plant.

    Attributes:
        mix: (n + d + m, k) takes the gaps between entries, such as that from a goal.
        form: "formula" if it gives the rewards exactly, and "regression" if roughly. A "shaped"
            cost has its minimum where they are best, but slopes where they are flat.
        finish: if arriving ends an episode, how to tell: (k,) and a number, for gaps · w ≥ b.
    """

    function: Callable[[Tensor], Tensor]
    mix: Array
    dependents: Dependents | None
    form: Literal["formula", "regression", "shaped"]
    finish: tuple[Array, float] | None = None

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.function(self._gaps(states, actions))

    def may_want(self, speed: int) -> bool:
        """Whether it may truly ask for the state in this place to stay away from 0.

        A regression may, only if the best steps so far had it well on one side.
        """
        if not isinstance(regression := self.function, CostRegression):
            return True
        (low, high), least = regression.best[:, speed], 0.03 * np.ptp(regression.bounds[:, speed])
        return bool(low > least or high < -least)

    def finished(self, states: Tensor, actions: Tensor) -> Tensor:
        """(...,): whether the episode would end there, as a success."""
        assert self.finish is not None
        return self._gaps(states, actions) @ states.new_tensor(self.finish[0]) >= self.finish[1]

    def _gaps(self, states: Tensor, actions: Tensor) -> Tensor:
        outputs = [self.dependents(states)] if self.dependents else []
        return torch.cat([states, *outputs, actions], dim=-1) @ states.new_tensor(self.mix)


@dataclass
class CostRegression(Saveable, kind="CostRegression"):
    """A GP's mean. It levels off outside the data, and below the best cost seen.

    So a search is led towards what looks better, but gains little by running away.

    Attributes:
        best: (2, i) the range of the rows with the lowest costs.
        lowest, hope: the lowest cost seen, and the scale on which it levels off below that.
    """

    expansion: Expansion
    bounds: Array  # (2, i)
    angles: Sequence[int]
    attitude: Sequence[int]
    best: Array
    lowest: float
    hope: float

    @classmethod
    def fit(cls, rows: Array, costs: Array, space: StateSpace) -> Self:
        """From rows (n, i) and their costs (n,). Of many, a sample that spans the costs serves."""
        room = space.select(np.inf, TRUSTED * np.ptp(rows, axis=0))
        bounds = np.array([rows.min(0) - room, rows.max(0) + room])
        some = spanning(costs, MOST_ROWS)
        inputs, targets = space.features(torch.tensor(rows[some])), torch.tensor(costs[some, None])
        expansion = GaussianProcess(inducing=100).fit(inputs, targets).expansion()
        assert isinstance(expansion, Expansion)
        best = np.quantile(rows[costs <= np.quantile(costs, 0.1)], [0.1, 0.9], axis=0)
        return cls(
            expansion,
            bounds,
            space.angles,
            space.attitude,
            best,
            costs.min(),
            SOFTNESS * np.ptp(costs),
        )

    def __call__(self, both: Tensor) -> Tensor:
        mean = self._mean(both)
        promised = (self.lowest - mean).clamp(min=0)
        return mean + promised - self.hope * torch.log1p(promised / self.hope)

    def _mean(self, both: Tensor) -> Tensor:
        both = both.clamp(*both.new_tensor(self.bounds))
        if both[..., 0].numel() < 100 or both.device.type != "cpu":
            return self._function.to(both.device)(both[..., :1], both[..., 1:])[..., 0]
        # On whole rollouts the compiled kernel is much faster, though it has no second derivative.
        rows = both.flatten(0, -2)
        parts = np.hsplit(rows.numpy(force=True), [1])
        if not rows.requires_grad:
            return torch.from_numpy(self._compiled(*parts)).reshape(both.shape[:-1])
        return with_slope(*self._compiled.linearise(*parts), rows).reshape(both.shape[:-1])

    @cached_property
    def _function(self) -> Transition:
        space = StateSpace(self.bounds.shape[1], tuple(self.angles), tuple(self.attitude))
        one = torch.ones(1, 1, dtype=torch.float64)
        return Transition(one.new_zeros(1, space.size), one, space, self.expansion)

    @cached_property
    def _compiled(self) -> MeanStep:
        return MeanStep(self._function)


def spanning(values: Array, most: int) -> np.ndarray:
    """The places of at most `most` values: half evenly through time, half through their range."""
    if len(values) <= most:
        return np.arange(len(values))
    order = np.argsort(values, kind="stable")
    levels = np.searchsorted(values[order], np.linspace(values.min(), values.max(), most // 2))
    ranks = np.maximum.accumulate(levels - np.arange(len(levels))) + np.arange(len(levels))
    even = np.linspace(0, len(values) - 1, most // 2).astype(int)
    return np.union1d(even, order[ranks[ranks < len(values)]])
