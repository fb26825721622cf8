"""The rewards themselves, on top of the distance that leads to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.system.costs import Cost
from mbrl.system.episode import Episode


@dataclass
class Sharpened(Saveable, kind="SharpenedCost"):
    """d + f(d), for a shaped cost d. f passes through the `knots` (2, k), and has no gradient."""

    shaped: LearnedCost
    knots: Array

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        shaped = self.shaped(states, actions)
        return shaped + torch.tensor(np.interp(shaped.numpy(force=True), *self.knots))


def sharpened(cost: Cost, episodes: Sequence[Episode]) -> Cost:
    """A shaped `cost` plus the isotonic regression of the real costs on it; any other as it is.

    By distance alone, to press against the wrong side of a wall is nearly as good as to arrive.
    """
    if not (isinstance(cost, LearnedCost) and cost.form == "shaped"):
        return cost
    states = torch.tensor(np.vstack([episode.observations[1:] for episode in episodes]))
    shaped = cost(states, torch.tensor(np.vstack([e.actions for e in episodes]))).numpy()
    real, order = -np.concatenate([e.rewards for e in episodes]), shaped.argsort(kind="stable")
    fit = scipy.optimize.isotonic_regression(real[order])
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return Sharpened(cost, np.array([shaped[order][ends], fit.x[ends]]))
