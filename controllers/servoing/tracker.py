"""Following the goal's content from frame to frame, and knowing when it has gone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from controllers.servoing.search import Search, refine, shifted
from controllers.servoing.weights import Weights
from mbrl.errors import Array

ANCHOR = 0.5  # the goal's share in what is sought; the rest is how the target has looked lately
FORGETTING = 0.15  # of that memory, in one step
REACH = 0.16  # how far from its expected place the target may well be [image sides]
FAR = 0.5  # what a match counts for anywhere else
LOST = 0.2


@dataclass(frozen=True)
class Sighting:
    """The best match for the target in one frame. All maps are (h, w, c).

    Attributes:
        shift: (2,) from the target's place in the goal to its place now [cells].
        aligned: the maps with that shift undone.
        score: the correlation there, discounted if the place is implausible.
    """

    maps: Tensor
    goal: Tensor
    shift: Array
    aligned: Tensor
    score: float
    found: bool


class Tracker:
    """Finds the target in one frame after another.

    A target that turns, or enters a shadow, stops looking like the goal. So its recent look is
    remembered too. That only guides the search: the servo still steers for the goal itself.
    """

    def __init__(self, goal: Tensor, weights: Weights) -> None:
        self.goal, self._recent = goal, goal
        self._search = Search(weights.cells[None], weights.channels.sum(axis=0))
        self._side = np.sqrt(weights.cells.size)
        self._last: Array | None = None

    def locate(self, maps: Tensor) -> Sighting:
        scores = self._search(torch.lerp(self._recent, self.goal, ANCHOR), maps)
        ranked = scores * self._plausibility(self._search.shifts)
        score = float(ranked.max())
        found = score >= LOST
        shift = refine(scores, ranked.argmax()[None])[0] if found else np.zeros(2)
        aligned = shifted(maps, shift, self.goal)
        if found:
            self._last, self._recent = shift, torch.lerp(self._recent, aligned, FORGETTING)
        return Sighting(maps, self.goal, shift, aligned, score, found)

    def _plausibility(self, shifts: Array) -> Array:
        reach = self._side
        if self._last is not None:
            # The last action took the target part of the way from where it was to its place.
            share = (shifts @ self._last / (self._last @ self._last + 1e-9)).clip(0, 1)
            shifts, reach = shifts - share[..., None] * self._last, REACH * self._side
        return np.maximum(np.exp(-0.5 * np.vecdot(shifts, shifts) / reach**2), FAR)
