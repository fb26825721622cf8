"""Tracking by motion and by features, and noticing when a look-alike may have taken over."""

import dataclasses

import numpy as np
import scipy.ndimage
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.dynamics.flow import FlowDynamics
from mbrl.vision.tracking.appearance import LOST, Detection, Tracker
from mbrl.vision.tracking.correlation import peak_centre, shifted
from mbrl.vision.tracking.lucas_kanade import LucasKanade

NEAR = 8.0  # how far from where its motion took it the target's features may well be [pixels]
CORRECTION = 0.3  # the share of that gap that is closed in a step
TURNED = 0.6, 0.8  # the scores of a target that has changed its look wholly, and not at all
TOUCHING = 4.5  # how near a look-alike touches the target [standard deviations of its pixels]
LOOK_ALIKE = 0.8  # a look-alike has this share of the target's score
SWERVE = 2.0  # a change of velocity that an exchange with one would explain [pixels in a step]


class MotionTracker(Tracker):
    """A `Tracker` that searches the whole image only when it can't follow the target's motion.

    Attributes:
        centre, spread: (2,) of the target's pixels (x, y) in the goal: mean and deviations.
        pixels: follows them from frame to frame, once the target has been found.
    """

    def __init__(self, goal: Tensor, window: Array, dynamics: FlowDynamics) -> None:
        super().__init__(goal, window, np.ones(goal.shape[2]))
        self.flow, width = dynamics.flow, 2 * dynamics.flow.middle[0] + 1
        places, self._cell = dynamics.pyramid.places(width), width / goal.shape[1]
        self.centre = np.tensordot(window, places)
        self.spread = np.sqrt(np.tensordot(window, np.square(places - self.centre)))
        self.pixels: LucasKanade | None = None
        self._in_goal = self._look_alikes(self._own, np.zeros(2), 1.0)
        self._seen_look_alike, self._ambiguity = len(self._in_goal) > 0, ""
        self._lost = False
        self._approach: Array | None = None  # its velocity when a look-alike came close

    def follow(self, frame: np.ndarray, maps: Tensor, effort: Array) -> Detection:
        scores, pixels = self._scores(maps), self.pixels
        followed = pixels is not None and pixels.advance(frame, effort) and not self._lost
        seen = self._detect_near(maps, scores, pixels) if pixels and followed else None
        if seen is None:
            seen = self._detect(maps, scores)
            self._lost = not seen.found  # what is followed from here on would be the background
            if self._lost:
                return seen
            self._restart(frame, seen.shift, scores)
        velocity = self.velocity[::-1] / self._cell
        return dataclasses.replace(
            seen, velocity=velocity, ambiguity=self._check_identity(scores, seen)
        )

    @property
    def velocity(self) -> Array:
        """(2,) of the target against its background [pixels in a step]."""
        return np.zeros(2) if self.pixels is None else self.pixels.velocity

    def correct(self, frame: np.ndarray, place: Array) -> None:
        """Take this place (x, y) in the last frame, from a better source, as the target's."""
        if self.pixels is None or np.linalg.norm(place - self.pixels.place) > 1.5 * NEAR:
            self.pixels = LucasKanade(frame, self.flow, place, self.spread)
        self.pixels.correct(place)
        self._last, self._lost = (place - self.centre)[::-1] / self._cell, False

    def _restart(self, frame: np.ndarray, shift: Array, scores: Array) -> None:
        """Follow what was found at this `shift` by a search, and ask whether it is the target."""
        former, place = self.pixels, self.centre + self._cell * shift[::-1]
        self.pixels, self._last = LucasKanade(frame, self.flow, place, self.spread), shift
        if former is not None:
            if np.linalg.norm(place - former.place) < NEAR:
                self.pixels.velocity = (former.velocity + place - former.place) / 2
            elif self._seen_look_alike:
                self._ambiguity = "it was found again where a look-alike could be"
        else:
            # Were this one of the goal's look-alikes, would the view have moved as little?
            others = np.vstack([shift - self._in_goal, self._look_alikes(scores, shift)])
            if (np.linalg.norm(others, axis=1) < np.linalg.norm(shift) + 1).any():
                self._ambiguity = "a look-alike fits the first frame as well"

    def _detect_near(self, maps: Tensor, scores: Array, pixels: LucasKanade) -> Detection | None:
        expected = (pixels.place - self.centre)[::-1] / self._cell
        gaps = self._cell * np.linalg.norm(self._correlator.shifts - expected, axis=-1)
        peak = int((scores * np.exp(-0.5 * (gaps / NEAR) ** 2)).argmax())
        if (score := float(scores.flat[peak])) < LOST:
            return None
        gap = peak_centre(scores, peak) - self._origin - expected
        gap /= 1 + np.square(self._cell * gap / NEAR).sum()
        # A target that has turned matches best at one end. Then its outline knows better.
        turned = np.interp(score, TURNED, [1, 0])
        gap += turned * (pixels.off_centre()[::-1] / self._cell - gap / 2)
        shift = expected + CORRECTION * gap
        pixels.correct(self.centre + self._cell * shift[::-1])
        self._update_template(maps, shift, score)
        return Detection(maps, self.goal, shift, shifted(maps, shift, self.goal), score, found=True)

    def _check_identity(self, scores: Array, seen: Detection) -> str:
        """Why the target may be another. A swerve beside a look-alike is never forgotten."""
        others = self._look_alikes(scores, seen.shift) - seen.shift
        self._seen_look_alike |= len(others) > 0
        touching = bool((self._distances(others) < TOUCHING).any())
        if self._approach is not None:
            if np.linalg.norm(self.velocity - self._approach) > SWERVE:
                self._ambiguity = "it may have changed places with a look-alike"
        elif touching:
            self._approach = self.velocity.copy()
        if not touching:
            self._approach = None
        return self._ambiguity or "a look-alike touches the target" * touching

    def _look_alikes(self, scores: Array, shift: Array, own: float | None = None) -> Array:
        """The shifts (n, 2) of other peaks nearly as high as the one at `shift`."""
        gaps = self._distances(self._correlator.shifts - shift)
        own = own or scores[gaps <= max(gaps.min(), 2)].max()
        peaks = scores == scipy.ndimage.maximum_filter(scores, 3)
        return self._correlator.shifts[peaks & (gaps > 2) & (scores > LOOK_ALIKE * own)]

    def _distances(self, shifts: Array) -> Array:
        """The lengths of shifts (..., 2), in standard deviations of the target's pixels."""
        return np.linalg.norm(self._cell * shifts[..., ::-1] / self.spread, axis=-1)
