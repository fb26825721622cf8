"""Tracking by template matching on feature maps, and knowing when the target has gone."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.tracking.correlation import Correlator, peak_centre, peak_shifts, shifted

GOAL_SHARE = 0.65  # of the template; the rest is how the target has looked lately
FORGETTING = 0.4  # of that memory, in one step
REACH = 0.16  # how far from its expected place the target may well be [image sides]
FAR = 0.5  # what a match of the whole image counts for anywhere else
LOST = 0.2  # no lower score is a match
CHANCE = 5.0  # nor is one within this many standard deviations of the background's scores,
DROP = 0.5  # unless it keeps this share of the scores before it


@dataclass(frozen=True)
class Detection:
    """The best match for the target in one frame. All maps are (h, w, c).

    Attributes:
        shift: (2,) from the target's place in the goal to its place now [cells].
        aligned: the maps with that shift undone.
        score: the correlation there, discounted if the place is implausible.
        velocity: (2,) of the target against its background [cells in a step].
        ambiguity: why it may be a look-alike.
    """

    maps: Tensor
    goal: Tensor
    shift: Array
    aligned: Tensor
    score: float
    found: bool
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    ambiguity: str = ""


class Tracker:
    """Finds the target in one frame after another.

    A target that turns, or enters a shadow, stops looking like the goal. So its recent look is
    remembered too. That only guides the search: the servo still steers for the goal itself.

    Args:
        goal: (h, w, c) feature maps.
        window: (h, w) the target's weight in each cell, with sum 1.
        channels: (c,) weights.
    """

    def __init__(self, goal: Tensor, window: Array, channels: Array) -> None:
        self.goal, self._recent = goal, goal
        self._correlator = Correlator(window[None], channels)
        self._side = np.sqrt(window.size)
        # The smaller the target, the likelier that a match far away is only a look-alike.
        self._far = FAR / (window.size * np.square(window).sum())
        self._last: Array | None = None
        # A small or plain target finds a fair match in any scene. The goal itself shows how fair.
        own = self._correlator(goal, goal)[0]
        elsewhere = own[(np.linalg.norm(self._correlator.shifts, axis=-1) > 2.5) & (own != 0)]
        self._chance, self._usual = CHANCE * elsewhere.std() if elsewhere.size else 0.0, 1.0
        self._own, self._origin = own, peak_centre(own, own.size // 2)

    def follow(self, frame: np.ndarray, maps: Tensor, effort: Array) -> Detection:
        """Find it in a frame with these maps, after an effort (m,) has taken effect."""
        return self._detect(maps, self._scores(maps))

    def _scores(self, maps: Tensor) -> Array:
        return self._correlator(torch.lerp(self._recent, self.goal, GOAL_SHARE), maps)[0]

    def _detect(self, maps: Tensor, scores: Array) -> Detection:
        ranked = scores * self._prior(self._correlator.shifts)
        peak, score = int(ranked.argmax()), float(ranked.max())
        if score < max(LOST, min(self._chance, DROP * self._usual)):
            return Detection(maps, self.goal, np.zeros(2), maps, score, found=False)
        # The memory follows the best match: the centre of its peak leans towards any neighbour.
        self._update_template(maps, peak_shifts(scores[None], np.array([peak]))[0], score)
        shift = peak_centre(scores, peak) - self._origin
        return Detection(maps, self.goal, shift, shifted(maps, shift, self.goal), score, found=True)

    def _update_template(self, maps: Tensor, shift: Array, score: float) -> None:
        self._last = shift
        self._recent = torch.lerp(self._recent, shifted(maps, shift, self.goal), FORGETTING)
        self._usual += FORGETTING * (score - self._usual)

    def _prior(self, shifts: Array) -> Array:
        reach = self._side
        if self._last is not None:
            # The last action took the target part of the way from where it was to its place.
            share = (shifts @ self._last / (self._last @ self._last + 1e-9)).clip(0, 1)
            shifts, reach = shifts - share[..., None] * self._last, REACH * self._side
        return np.maximum(np.exp(-0.5 * np.vecdot(shifts, shifts) / reach**2), self._far)
