"""Servoing on feature maps, for a target that moves against its background and changes its look."""

import dataclasses

import numpy as np
from torch import Tensor

from controllers.servoing.law import FlowLaw, Law, free_efforts, penalized
from controllers.servoing.measurement import Measurement, Sensor
from controllers.servoing.points import PointSensor
from controllers.servoing.weights import Weights
from mbrl.core.errors import Array
from mbrl.vision.matching.matcher import SURE, Matches
from mbrl.vision.matching.warps import similarity, warped
from mbrl.vision.tracking.follower import Follower
from mbrl.vision.tracking.tracker import Sighting, Tracker

CLOSE = 0.2  # arrived: the correction left is below this share of a typical exploring step,
ALIKE = 0.5  # and the squared error below this share of the goal's own variance
UNCHANGED = 0.6  # a target of which this share is recognised is servoed by its points
STILL = 0.3  # a lower velocity may be noise [pixels in a step]
DEPTH_CHANGE = 0.03  # a step that changes the distance by this share costs as much as the misfit
INSIDE = 0.15  # the target's points lie where the weight is above this share of its peak


def sensor_for(goal: np.ndarray, law: Law, weights: Weights) -> Sensor:
    """For a goal as the camera gave it."""
    if not isinstance(law, FlowLaw):
        return FeatureSensor(goal, law, weights)
    if weights.everywhere:
        return PointSensor(goal, law.dynamics)
    return TargetSensor(goal, law, weights)


def tracker_for(goal: Tensor, law: Law, weights: Weights) -> Tracker:
    if isinstance(law, FlowLaw):
        # The weights say which channels steer well. All of them help to recognise the target.
        return Follower(goal, weights.cells, law.dynamics)
    return Tracker(goal, weights.cells, weights.channels.sum(axis=0))


class FeatureSensor:
    """A `Sensor` whose error is the weighted sum of squares of `law`."""

    def __init__(self, goal: np.ndarray, law: Law, weights: Weights) -> None:
        self.law, self.weights, self.pyramid = law, weights, law.dynamics.pyramid
        spread = weights.spread(self.pyramid)
        maps = self.pyramid.encode(law.dynamics.read("The goal", goal))
        self._used = spread.any(1).nonzero()[:, 0]
        self._spread, self.tracker = spread[self._used], tracker_for(maps, law, weights)
        centred = self.pyramid.stack(maps - maps.mean((0, 1)))[self._used]
        self._variance = float((self._spread * centred.square()).sum())

    def measure(self, frame: np.ndarray, shown: Array) -> Measurement:
        return self._compare(self.tracker.follow(frame, self.pyramid.encode(frame), shown))

    def _compare(self, seen: Sighting) -> Measurement:
        if not seen.found:
            return Measurement(seen.score)
        terms = self.law.terms(seen, self._used)
        gram = ((terms * self._spread[:, None]) @ terms.mT).sum(0).double().numpy()
        penalties = self.law.penalties(gram, self.weights.penalties)
        left = free_efforts(penalized(gram, penalties)) / self.law.dynamics.typical_effort
        arrived = bool(np.linalg.norm(left) < CLOSE and gram[-1, -1] < ALIKE * self._variance)
        down, right = (seen.shift / seen.maps.shape[:2]).tolist()
        return Measurement(seen.score, gram, np.diag(penalties), (right, down), arrived, seen.doubt)


class TargetSensor(FeatureSensor):
    """Follows a target by its features, and while it looks as in the goal, aligns its points."""

    tracker: Follower

    def __init__(self, goal: np.ndarray, law: FlowLaw, weights: Weights) -> None:
        super().__init__(goal, law, weights)
        self.dynamics = dynamics = law.dynamics
        size = dynamics.read("The goal", goal).shape[1::-1]
        mask = weights.picture(size, dynamics.features.origin) > INSIDE
        self.points = PointSensor(goal, dynamics, mask)

    def measure(self, frame: np.ndarray, shown: Array) -> Measurement:
        first = self.tracker.motion is None
        seen = self.tracker.follow(frame, self.pyramid.encode(frame), shown)
        matches = self._match(frame, shown) if seen.found else None
        if matches is None and first:  # unlike the tracker, this search allows for turns and zooms
            matches = self._unchanged(self.points.matcher.search(frame)[0])
        if matches is None:
            self.points.forget()
            return self._hold_depth(self._compare(seen), seen)
        self.tracker.settle(frame, warped(matches.warp, self.tracker.centre[None])[0])
        compared = self.points.compare(matches, shown, self._velocity, self.dynamics.horizon)
        return dataclasses.replace(compared, doubt=seen.doubt)

    @property
    def _velocity(self) -> Array:
        velocity = np.zeros(2) if self.tracker.motion is None else self.tracker.motion.velocity
        return velocity * (np.linalg.norm(velocity) > STILL)

    def _match(self, frame: np.ndarray, shown: Array) -> Matches | None:
        """The target's points, where the tracker has it."""
        assert self.tracker.motion is not None
        centre, expected = self.tracker.centre, self.points.expected(shown)
        warp = np.eye(3) if expected is None else expected
        missed = self.tracker.motion.place - warped(warp, centre[None])[0]
        guess = similarity(centre, shift=missed) @ warp
        return self._unchanged(self.points.matcher.refine(frame, guess))

    def _unchanged(self, matches: Matches) -> Matches | None:
        """`matches`, if they will do. Of a moving target, a part might be turning."""
        whole = matches.found and matches.support > UNCHANGED
        return matches if whole or (matches.evidence > SURE and not self._velocity.any()) else None

    def _hold_depth(self, measured: Measurement, seen: Sighting) -> Measurement:
        """Where actions can stand in for each other, prefer those that keep the distance.

        A target that has changed its look says little about its distance, and the less, the more
        it has changed. The flow model holds only near the distance at which it was learned.
        """
        if measured.gram is None:
            return measured
        change = (seen.aligned - seen.goal).flatten(0, 1)[self._used].square()
        gains = self.dynamics.flow.gains / DEPTH_CHANGE
        held = float((self._spread * change).sum()) * gains.T @ gains / len(gains)
        return dataclasses.replace(measured, penalty=measured.penalty + held, arrived=False)
