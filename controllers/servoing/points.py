"""Servoing on matched points: the effort that takes each back to its place in the goal.

The interaction matrix is taken halfway between the two places, which is exact to second order
(Malis, ICRA 2004). Each point's depth is learned on the way, from how the efforts move it.
"""

import dataclasses

import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike

from controllers.servoing.measurement import Measurement
from mbrl.core.errors import Array
from mbrl.vision.dynamics import FlowDynamics
from mbrl.vision.matching import SURE, Matcher, Matches
from mbrl.vision.robust import Fit, robust_fit, widened
from mbrl.vision.warps import fit_warp, warped

# Lengths are in typical exploring steps, which move the image by some 3 pixels.
GAIN = 0.7  # the share of the error that one step takes out
LONGEST, FARTHEST = 5.0, 30.0  # step, and likely start
SCATTER = 1.0  # of the errors that are left to mend; what can't be seen this well is mended slowly
MEMORY = 10.0  # the path over which a point's depth is remembered
CLOSE = 0.04  # arrived: the most error that is seen, in frames that weren't enlarged,
CERTAIN = 0.12, 0.25  # and its largest standard deviation, from a changed scene to the same one
NEARNESS = 2.0  # how much more a new scene's depths may vary than those explored
JITTER = 0.15  # of a point about its path [pixels]
REDUNDANT = 0.003  # a motion with less than this share of the largest effect has none
RIVALRY = 0.8  # another place with this share of the support might be the goal as well


class PointSensor:
    """A `Sensor` for what still looks as it does in the goal.

    Args:
        goal: as the camera gave it.
        mask: (height, width) in [0, 1]: how much each pixel of the goal counts.
    """

    def __init__(
        self, goal: np.ndarray, dynamics: FlowDynamics, mask: np.ndarray | None = None
    ) -> None:
        self.flow, self.typical = dynamics.flow, dynamics.typical_effort
        frame = dynamics.read("The goal", goal)
        self.size, self._enlargement = frame.shape[1::-1], max(len(frame) / len(goal), 1)
        self.matcher = Matcher(frame, dynamics.features, mask, enlargement=self._enlargement)
        self.last: Matches | None = None
        self._rivalled, self._calm = False, 0
        # A motion that moves no point of any view, as a redundant arm has, needn't be mended.
        grid = np.indices((5, 5)).T.reshape(-1, 2) * self.flow.middle / 2
        effects = np.vstack([*self.flow.interaction(grid)]) * self.typical
        _, sizes, ways = np.linalg.svd(effects, full_matrices=False)
        self._ways = ways[sizes > REDUNDANT * sizes[0]]

    def measure(self, frame: np.ndarray, shown: Array) -> Measurement:
        matches = self._locate(frame, shown)
        if not matches.found:
            self.last = None
            return Measurement(matches.support)
        doubt = "another place looks as much like the goal" * self._rivalled
        return dataclasses.replace(self.compare(matches, shown), doubt=doubt)

    def expected(self, shown: Array) -> Array:
        """The warp (3, 3) of a still scene, after this effort since the last frame."""
        assert self.last is not None
        points = self.last.points[::3]
        places = warped(self.last.warp, points)
        inside = ((places > 0) & (places < self.size)).all(axis=1)
        moved = places + self.flow.interaction(places) @ shown
        return fit_warp(points, moved, np.multiply.outer(inside, np.eye(2)), self.last.warp)[0]

    def compare(
        self, matches: Matches, shown: Array, drift: ArrayLike = 0.0, ahead: ArrayLike = 0.0
    ) -> Measurement:
        """The error that these matches show.

        The points have moved by `drift` (2,) of their own accord, and will by `ahead` [pixels].
        """
        points, flow = matches.points, self.flow
        if self.last is None:
            self.last, self._depths, self._calm = matches, Depths(len(points)), 0
        path = (warped(self.last.warp, points) + warped(matches.warp, points)) / 2
        path, self.last = path.clip(0, self.size), matches
        kept = np.exp(-np.linalg.norm(shown / self.typical) / MEMORY)
        moves = flow.interaction(path) @ shown + drift
        nearness = self._depths.update(matches, moves, flow.parallax(path) @ shown, kept)

        halfway = (points + matches.seen) / 2
        design = flow.interaction(halfway) + nearness[:, None, None] * flow.parallax(halfway)
        design, prior = design * self.typical, np.full(len(shown), FARTHEST**-2)
        fit = robust_fit(design, points - matches.seen, matches.information, prior)
        weighted = design.mT @ (matches.information * fit.weights[:, None, None])
        chase = weighted.sum(axis=0) @ np.broadcast_to(ahead, 2) / GAIN
        steps = fit.x - np.linalg.solve((weighted @ design).sum(axis=0) + np.diag(prior), chase)

        to_steps = np.c_[np.diag(1 / self.typical), -steps]
        damping = _damping(fit.precision, steps) * np.eye(len(shown))
        middle = points.mean(axis=0, keepdims=True)
        right, down = ((warped(matches.warp, middle) - middle)[0] / self.size).tolist()
        return Measurement(
            matches.support,
            to_steps.T @ fit.precision @ to_steps,
            ((1 / GAIN - 1) * fit.precision + damping) / np.outer(self.typical, self.typical),
            (right, down),
            self._arrived(fit, matches.support),
        )

    def _locate(self, frame: np.ndarray, shown: Array) -> Matches:
        near = self.last and self.matcher.refine(frame, self.expected(shown))
        if near and near.evidence > SURE and not self._rivalled:
            return near
        rivals = self.matcher.search(frame)
        # The place that has been followed keeps its lead, unless another is clearly better.
        best = near if near and near.evidence > RIVALRY * rivals[0].evidence else rivals[0]
        if best is not near:
            self.last = None
        self._rivalled = any(_rivals(other, best) for other in rivals)
        return best

    def _arrived(self, fit: Fit, support: float) -> bool:
        """Whether the error has been next to nothing for two frames, and would show if not."""
        errors = abs(self._ways @ fit.x)
        spreads = np.sqrt(np.diag(self._ways @ fit.covariance @ self._ways.T))
        allowed = np.maximum(CLOSE * self._enlargement, spreads / 2)
        excess = max(*errors / allowed, *spreads / np.interp(support, [0, 1], CERTAIN))
        close = excess < (1.4 if self._calm > 1 else 1)  # so that noise doesn't make it flicker
        self._calm = self._calm + 1 if close else 0
        return self._calm > 1


class Depths:
    """Each point's α, by regression on the parallax that the efforts so far should have caused."""

    def __init__(self, count: int) -> None:
        self._expected, self._parallax = np.zeros((2, count, 2))  # summed over the path
        self._sums = np.zeros((count, 3, 4))  # normal equations, for an offset and α

    def update(self, matches: Matches, moves: Array, parallax: Array, kept: float) -> Array:
        """α (n,) with one more frame, before which the points should have moved by moves + α parallax, each (n, 2)."""
        self._expected += moves
        self._parallax += parallax
        offsets = np.broadcast_to(np.eye(2), (len(moves), 2, 2))
        rows = np.dstack([offsets, self._parallax, matches.seen - self._expected])
        self._sums = (
            kept * self._sums + rows[..., :3].mT @ widened(matches.information, JITTER) @ rows
        )
        prior = np.diag([1e-9, 1e-9, NEARNESS**-2])
        return np.linalg.solve(self._sums[..., :3] + prior, self._sums[..., 3:])[:, 2, 0]


def _damping(precision: Array, steps: Array) -> float:
    """Levenberg's λ: the least, from the prior's upwards, that keeps the step within `LONGEST`."""
    curvatures, ways = np.linalg.eigh(precision / GAIN)
    pulls, least = ways.T @ precision @ steps, SCATTER**-2

    def excess(damping: float) -> float:
        return float(np.linalg.norm(pulls / (curvatures + damping))) - LONGEST

    if excess(least) <= 0:
        return least
    return scipy.optimize.brentq(excess, least, 2 * np.linalg.norm(pulls) / LONGEST, rtol=1e-3)


def _rivals(other: Matches, best: Matches) -> bool:
    """Whether `other` is elsewhere, shows nearly as much of the goal, and fits as well."""
    gaps = np.linalg.norm(warped(other.warp, best.points) - warped(best.warp, best.points), axis=1)
    as_well = other.support * best.visible > 0.95 * best.support * other.visible
    return other.found and other.support > RIVALRY * best.support and as_well and gaps.min() > 4
