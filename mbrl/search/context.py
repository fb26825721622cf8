"""How the goal moves with the context, such as a target in the observation."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.coverage import representative
from mbrl.search.goal import Goal
from mbrl.system.space import StateSpace

CONTEXTS = 64  # for which the goal is found
LINEAR = 0.03  # the goal moves linearly if a line misses less than this share of its variance
NEIGHBOURS = 3  # for each entry of the context, in the fit of a local slope


@dataclass(frozen=True)
class MovingGoal:
    """The goal under J contexts, as the planner's `rows` (J, size + m), which hold those too.

    Attributes:
        places: (c,) of the context in a row.
    """

    rows: Array
    places: list[int]
    space: StateSpace

    @staticmethod
    def contexts(model: ForwardModel, goal: Goal, starts: Array) -> Array:
        """(J, c), spread evenly over those of many `starts`."""
        places = model.spec.index(model.spec.context)
        values = starts[:, places]
        return values[representative(values / goal.scale[places], CONTEXTS)[:CONTEXTS]]

    def line(self, centre: Array, weighed: Array) -> Array | None:
        """The slopes (c, size + m) of the rows in the context, if they lie on a line.

        Only the states that the cost has `weighed` (n,) must.
        """
        gaps = self.space.difference(self.rows, centre)
        slopes = np.linalg.lstsq(gaps[:, self.places], gaps)[0].astype(np.float64)
        weights = np.pad(weighed / (weighed.max() or 1), (0, gaps.shape[1] - len(weighed)))
        weights[self.places] = 0
        missed = np.square(gaps - gaps[:, self.places] @ slopes).mean(0) @ weights
        return slopes if missed < LINEAR * (np.square(gaps).mean(0) @ weights + 0.1) else None

    def local_slopes(self) -> Array:
        """(J, c, size + m), each from its nearest neighbours. Those on another branch are far."""
        features, c = self.space.features(self.rows), len(self.places)
        nearest = np.argsort(cdist(features, features), axis=1)[:, 1 : 1 + NEIGHBOURS * c]
        gaps = self.space.difference(self.rows[nearest], self.rows[:, None])
        weights = np.linalg.norm(gaps, axis=-1, keepdims=True).clip(min=1e-9) ** -2
        return np.linalg.pinv(weights * gaps[..., self.places], rcond=0.03) @ (weights * gaps)
