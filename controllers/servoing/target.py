"""Servoing on feature maps, for a target that moves against its background and changes its look."""

import dataclasses

import numpy as np
from PIL import Image
from torch import Tensor

from controllers.servoing.follower import Follower
from controllers.servoing.law import FlowLaw, Law, free_efforts, penalized
from controllers.servoing.measurement import Measurement, Sensor
from controllers.servoing.points import PointSensor
from controllers.servoing.tracker import Sighting, Tracker
from controllers.servoing.weights import Weights
from mbrl.core.errors import Array
from mbrl.vision.matching import Matches
from mbrl.vision.warps import similarity, warped

CLOSE = 0.2  # arrived: the correction left is below this share of a typical exploring step,
ALIKE = 0.5  # and the squared error below this share of the goal's own variance
UNCHANGED = 0.6  # a target of which this share is recognised is servoed by its points
STILL = 0.3  # a lower velocity may be noise [pixels in a step]
DEPTH_RATE = 0.003  # how fast the distance to a target may well change [share in a step]


def sensor_for(goal: np.ndarray, law: Law, weights: Weights) -> Sensor:
    if not isinstance(law, FlowLaw):
        return FeatureSensor(goal, law, weights)
    return (
        PointSensor(goal, law.dynamics) if weights.everywhere else TargetSensor(goal, law, weights)
    )


def tracker_for(goal: Tensor, law: Law, weights: Weights) -> Tracker:
    if isinstance(law, FlowLaw):
        return Follower(goal, weights, law.dynamics)
    return Tracker(goal, weights)


class FeatureSensor:
    """A `Sensor` whose error is the weighted sum of squares of `law`."""

    def __init__(self, goal: np.ndarray, law: Law, weights: Weights) -> None:
        self.law, self.weights, self.pyramid = law, weights, law.dynamics.pyramid
        spread, maps = (
            weights.spread(self.pyramid),
            self.pyramid.encode(law.dynamics.read("The goal", goal)),
        )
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
        self.dynamics = law.dynamics
        self.points = PointSensor(
            goal, law.dynamics, _mask(law.dynamics.read("The goal", goal), weights, law)
        )

    def measure(self, frame: np.ndarray, shown: Array) -> Measurement:
        first = self.tracker.motion is None
        seen = self.tracker.follow(frame, self.pyramid.encode(frame), shown)
        if (matches := self._match(frame, shown, seen, first)) is None:
            self.points.forget()
            return self._hold_depth(self._compare(seen), seen)
        place = warped(matches.warp, self.tracker.centre[None])[0]
        if self.tracker.motion is None or np.linalg.norm(place - self.tracker.motion.place) > 12:
            self.tracker.motion = None
            self.tracker.restart(
                frame, (place - self.tracker.centre)[::-1] * len(seen.maps) / len(frame)
            )
        assert self.tracker.motion is not None
        self.tracker.motion.correct(place)
        velocity = self.tracker.motion.velocity
        velocity = velocity * (np.linalg.norm(velocity) > STILL)
        compared = self.points.compare(matches, shown, velocity, self.dynamics.horizon)
        return dataclasses.replace(compared, doubt=seen.doubt)

    def _match(
        self, frame: np.ndarray, shown: Array, seen: Sighting, first: bool
    ) -> Matches | None:
        """The target's points, if it hasn't changed."""
        matcher, motion, centre = self.points.matcher, self.tracker.motion, self.tracker.centre
        tried = []
        if seen.found and motion is not None:
            warp = self.points.expected(shown)
            warp = np.eye(3) if warp is None else warp
            missed = motion.place - warped(warp, centre[None])[0]
            tried = [matcher.refine(frame, similarity(centre, shift=missed) @ warp)]
        if first and not any(matches.support > UNCHANGED for matches in tried):
            tried = matcher.search(frame)  # unlike the tracker, this allows for turns and zooms
        return next((m for m in tried if m.found and m.support > UNCHANGED), None)

    def _hold_depth(self, measured: Measurement, seen: Sighting) -> Measurement:
        """Where actions can stand in for each other, prefer those that keep the distance.

        A target that has changed its look says little about its distance, and the less, the more
        it has changed. The flow model holds only near the distance at which it was learned.
        """
        if measured.gram is None:
            return measured
        change = (seen.aligned - seen.goal).flatten(0, 1)[self._used].square()
        gains = self.dynamics.flow.gains
        held = float((self._spread * change).sum()) * gains.T @ gains / len(gains) / DEPTH_RATE**2
        return dataclasses.replace(measured, penalty=measured.penalty + held / 100, arrived=False)


def _mask(goal: np.ndarray, weights: Weights, law: FlowLaw) -> np.ndarray:
    """The pixels (height, width) of the cells that have much weight."""
    height, width = weights.cells.shape
    padded = np.pad(weights.cells / weights.cells.max(), 1, "edge").astype(np.float32)
    corner = 1.5 - law.dynamics.features.origin
    box = corner, corner, corner + width, corner + height
    light = Image.fromarray(padded).resize(goal.shape[1::-1], Image.Resampling.BILINEAR, box)
    return np.asarray(light) > 0.15
