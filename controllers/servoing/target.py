"""Servoing on feature maps, for a target that moves against its background and changes its look."""

import dataclasses

import numpy as np

from controllers.servoing.goal import Goal
from controllers.servoing.law import FlowLaw, Law, free_efforts, penalized
from controllers.servoing.measurement import Measurement
from controllers.servoing.points import PointSensor
from mbrl.core.errors import Array
from mbrl.vision.matching.matcher import SURE, Matches
from mbrl.vision.matching.warps import translation, warped
from mbrl.vision.tracking.appearance import Detection
from mbrl.vision.tracking.motion import MotionTracker

CLOSE = 0.2  # converged: the correction left is below this share of a typical exploring step,
ALIKE = 0.5  # and the squared error below this share of the goal's own variance
UNCHANGED = 0.6  # a target of which this share is recognised is servoed by its points
STILL = 0.3  # a lower velocity may be noise [pixels in a step]
DEPTH_CHANGE = 0.03  # a step that changes the distance by this share costs as much as the residual


class FeatureSensor:
    """A `Sensor` whose error is the weighted sum of squares of `law`."""

    def __init__(self, goal: Goal, law: Law) -> None:
        self.law, self.weights, self.pyramid = law, goal.weights, law.dynamics.pyramid
        self.tracker = law.tracker(goal.maps, goal.weights)
        weights = goal.weights.stacked(self.pyramid)
        self._used = weights.any(1).nonzero()[:, 0]
        self._weights = weights[self._used]
        centred = self.pyramid.stack(goal.maps - goal.maps.mean((0, 1)))[self._used]
        self._variance = float((self._weights * centred.square()).sum())

    def prepare(self) -> None:
        pass  # the goal has its maps by now

    def measure(self, frame: np.ndarray, effort: Array) -> Measurement:
        return self._compare(self.tracker.follow(frame, self.pyramid.encode(frame), effort))

    def _compare(self, seen: Detection) -> Measurement:
        if not seen.found:
            return Measurement(seen.score)
        terms = self.law.terms(seen, self._used)
        gram = ((terms * self._weights[:, None]) @ terms.mT).sum(0).double().numpy()
        penalties = self.law.penalties(gram, self.weights.penalties)
        left = free_efforts(penalized(gram, penalties)) / self.law.dynamics.typical_effort
        converged = bool(np.linalg.norm(left) < CLOSE and gram[-1, -1] < ALIKE * self._variance)
        down, right = (seen.shift / seen.maps.shape[:2]).tolist()
        return Measurement(
            seen.score, gram, np.diag(penalties), (right, down), converged, seen.ambiguity
        )


class TargetSensor(FeatureSensor):
    """Follows a target by its features, and while it looks as in the goal, aligns its points."""

    tracker: MotionTracker

    def __init__(self, goal: Goal, law: FlowLaw) -> None:
        super().__init__(goal, law)
        self.dynamics, self.points = law.dynamics, PointSensor(goal, law.dynamics)

    def prepare(self) -> None:
        self.points.prepare()

    def measure(self, frame: np.ndarray, effort: Array) -> Measurement:
        first = self.tracker.pixels is None
        seen = self.tracker.follow(frame, self.pyramid.encode(frame), effort)
        matches = self._match(frame, effort) if seen.found else None
        if matches is None and first:  # unlike the tracker, this search allows for turns and zooms
            matches = self._unchanged(self.points.matcher.search(frame)[0])
        if matches is None:
            self.points.forget()
            return self._hold_depth(self._compare(seen), seen)
        self.tracker.correct(frame, warped(matches.warp, self.tracker.centre[None])[0])
        compared = self.points.compare(matches, effort, self._velocity, self.dynamics.horizon)
        return dataclasses.replace(compared, ambiguity=seen.ambiguity)

    @property
    def _velocity(self) -> Array:
        return self.tracker.velocity * (np.linalg.norm(self.tracker.velocity) > STILL)

    def _match(self, frame: np.ndarray, effort: Array) -> Matches | None:
        """The target's points, where the tracker has it."""
        assert self.tracker.pixels is not None
        centre, expected = self.tracker.centre, self.points.expected(effort)
        warp = np.eye(3) if expected is None else expected
        missed = self.tracker.pixels.place - warped(warp, centre[None])[0]
        guess = translation(missed) @ warp
        return self._unchanged(self.points.matcher.refine(frame, guess))

    def _unchanged(self, matches: Matches) -> Matches | None:
        """`matches`, if they will do. Of a moving target, a part might be turning."""
        whole = matches.found and matches.support > UNCHANGED
        return matches if whole or (matches.evidence > SURE and not self._velocity.any()) else None

    def _hold_depth(self, measured: Measurement, seen: Detection) -> Measurement:
        """Redundancy resolution: of actions that do the same, prefer those that keep the distance.

        A target that has changed its look says little about its distance, and the less, the more
        it has changed. The flow model holds only near the distance at which it was learned.
        """
        if measured.gram is None:
            return measured
        change = (seen.aligned - seen.goal).flatten(0, 1)[self._used].square()
        gains = self.dynamics.flow.gains / DEPTH_CHANGE
        held = float((self._weights * change).sum()) * gains.T @ gains / len(gains)
        return dataclasses.replace(measured, penalty=measured.penalty + held, converged=False)
