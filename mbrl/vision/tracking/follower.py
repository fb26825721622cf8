"""Following a target by its motion and its features, and knowing when it may be another."""

import dataclasses

import numpy as np
import scipy.ndimage
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.dynamics.flow import FlowDynamics
from mbrl.vision.tracking.correlation import middle, shifted
from mbrl.vision.tracking.motion import Motion
from mbrl.vision.tracking.tracker import LOST, Sighting, Tracker

NEAR = 8.0  # how far from where its motion took it the target's features may well be [pixels]
CORRECTION = 0.3  # the share of that gap that is closed in a step
TURNED = 0.6, 0.8  # the scores of a target that has changed its look wholly, and not at all
TOUCHING = 4.5  # how near a look-alike touches the target [standard deviations of its pixels]
TWIN = 0.8  # a look-alike has this share of the target's score
SWERVE = 2.0  # a change of velocity that an exchange with one would explain [pixels in a step]


class Follower(Tracker):
    """A `Tracker` that searches the whole image only when it can't follow the target's motion.

    Attributes:
        centre, spread: (2,) of the target's pixels (x, y) in the goal: mean and deviations.
    """

    def __init__(self, goal: Tensor, window: Array, dynamics: FlowDynamics) -> None:
        super().__init__(goal, window, np.ones(goal.shape[2]))
        self.flow, width = dynamics.flow, 2 * dynamics.flow.middle[0] + 1
        places, self._cell = dynamics.pyramid.places(width), width / goal.shape[1]
        self.centre = np.tensordot(window, places)
        self.spread = np.sqrt(np.tensordot(window, np.square(places - self.centre)))
        self.motion: Motion | None = None
        self._twins = self._look_alikes(self._own, np.zeros(2), 1.0)
        self._company, self._doubt = len(self._twins) > 0, ""
        self._lost = False
        self._approach: Array | None = None  # its velocity when a look-alike came close

    def follow(self, frame: np.ndarray, maps: Tensor, shown: Array) -> Sighting:
        scores, motion = self._scores(maps), self.motion
        followed = motion is not None and motion.advance(frame, shown) and not self._lost
        seen = self._nearby(maps, scores, motion) if motion and followed else None
        if seen is None:
            seen = self._anywhere(maps, scores)
            self._lost = not seen.found  # what is followed from here on would be the background
            if self._lost:
                return seen
            self._restart(frame, seen.shift, scores)
        assert self.motion is not None
        velocity = self.motion.velocity[::-1] / self._cell
        return dataclasses.replace(seen, velocity=velocity, doubt=self._watch(scores, seen))

    def settle(self, frame: np.ndarray, place: Array) -> None:
        """Take this place (x, y) in the last frame, from a better source, as the target's."""
        if self.motion is None or np.linalg.norm(place - self.motion.place) > 1.5 * NEAR:
            self.motion = Motion(frame, self.flow, place, self.spread)
        self.motion.correct(place)
        self._last, self._lost = (place - self.centre)[::-1] / self._cell, False

    def _restart(self, frame: np.ndarray, shift: Array, scores: Array) -> None:
        """Follow what was found at this `shift` by a search, and ask whether it is the target."""
        former, place = self.motion, self.centre + self._cell * shift[::-1]
        self.motion, self._last = Motion(frame, self.flow, place, self.spread), shift
        if former is not None:
            if np.linalg.norm(place - former.place) < NEAR:
                self.motion.velocity = (former.velocity + place - former.place) / 2
            elif self._company:
                self._doubt = "it was found again where a look-alike could be"
        else:
            # Were this one of the goal's look-alikes, would the view have moved as little?
            rivals = np.vstack([shift - self._twins, self._look_alikes(scores, shift)])
            if (np.linalg.norm(rivals, axis=1) < np.linalg.norm(shift) + 1).any():
                self._doubt = "a look-alike fits the first frame as well"

    def _nearby(self, maps: Tensor, scores: Array, motion: Motion) -> Sighting | None:
        expected = (motion.place - self.centre)[::-1] / self._cell
        gaps = self._cell * np.linalg.norm(self._search.shifts - expected, axis=-1)
        peak = int((scores * np.exp(-0.5 * (gaps / NEAR) ** 2)).argmax())
        if (score := float(scores.flat[peak])) < LOST:
            return None
        gap = middle(scores, peak) - self._origin - expected
        gap /= 1 + np.square(self._cell * gap / NEAR).sum()
        # A target that has turned matches best at one end. Then its outline knows better.
        turned = np.interp(score, TURNED, [1, 0])
        gap += turned * (motion.off_centre()[::-1] / self._cell - gap / 2)
        shift = expected + CORRECTION * gap
        motion.correct(self.centre + self._cell * shift[::-1])
        self._remember(maps, shift, score)
        return Sighting(maps, self.goal, shift, shifted(maps, shift, self.goal), score, found=True)

    def _watch(self, scores: Array, seen: Sighting) -> str:
        """Why the target may be another. A swerve beside a look-alike is never forgotten."""
        assert self.motion is not None
        others = self._look_alikes(scores, seen.shift) - seen.shift
        self._company |= len(others) > 0
        touching = bool((self._spreads(others) < TOUCHING).any())
        if self._approach is not None:
            if np.linalg.norm(self.motion.velocity - self._approach) > SWERVE:
                self._doubt = "it may have changed places with a look-alike"
        elif touching:
            self._approach = self.motion.velocity.copy()
        if not touching:
            self._approach = None
        return self._doubt or "a look-alike touches the target" * touching

    def _look_alikes(self, scores: Array, shift: Array, own: float | None = None) -> Array:
        """The shifts (n, 2) of other peaks nearly as high as the one at `shift`."""
        gaps = self._spreads(self._search.shifts - shift)
        own = own or scores[gaps <= max(gaps.min(), 2)].max()
        peaks = scores == scipy.ndimage.maximum_filter(scores, 3)
        return self._search.shifts[peaks & (gaps > 2) & (scores > TWIN * own)]

    def _spreads(self, shifts: Array) -> Array:
        """The lengths of shifts (..., 2), in standard deviations of the target's pixels."""
        return np.linalg.norm(self._cell * shifts[..., ::-1] / self.spread, axis=-1)
