"""Image-based servoing on matched points: the effort that takes each back to its place in the goal.

The interaction matrix is taken halfway between the two places, which is exact to second order
(Malis, ICRA 2004).
"""

import dataclasses

import numpy as np
import scipy.optimize

from controllers.servoing.convergence import ConvergenceTest
from controllers.servoing.goal import Goal
from controllers.servoing.measurement import Measurement
from mbrl.core.errors import Array
from mbrl.vision.dynamics.depths import Depths
from mbrl.vision.dynamics.flow import FlowDynamics
from mbrl.vision.matching.matcher import SURE, Matches
from mbrl.vision.matching.robust import robust_fit
from mbrl.vision.matching.warps import fit_warp, warped

UNIT = 3.0  # a unit of an effort moves the image this far [pixels]
IDLE = 0.03  # an action that moved it less in a typical exploring step has no effect [pixels]
NEAR = 1.5  # the patches need no guess of where they are [pixels]
GAIN = 0.7  # the share of the error that one step takes out
LONGEST, FARTHEST = 5.0, 30.0  # step, and likely start [units]
RESOLUTION = 1.0  # what can't be seen to within this is mended slowly [units]
PROBE = 2.0  # a step aside, to learn the depths [units]
PAUSE = 5  # between searches for a better place than an unsure one, and between probes [steps]
HYSTERESIS = 0.8  # a place with less than this share of the most evidence is given up
WHOLE = 0.9  # with this support, nothing of the goal is left to explain
STILL = np.zeros(2)


class PointSensor:
    """A `Sensor` for what still looks as it does in the goal."""

    def __init__(self, goal: Goal, dynamics: FlowDynamics) -> None:
        self.flow, self.matcher, self.size = dynamics.flow, goal.matcher, goal.frame.shape[1::-1]
        grid = np.indices((5, 5)).T.reshape(-1, 2) * self.flow.middle / 2
        effects, typical = np.vstack([*self.flow.interaction(grid)]), dynamics.typical_effort
        moves = np.linalg.norm(effects * typical, axis=0) / np.sqrt(len(grid))
        self._unit = typical * UNIT / np.where(moves > IDLE, moves, UNIT)
        self._convergence = ConvergenceTest(effects * self._unit, goal.enlargement)
        self._probes = list(self._convergence.weak) if goal.weights.everywhere else []
        self._depths: Depths | None = None
        self._ambiguous = self._checked = False
        self._time = self._searched = self._probed = 0  # [steps]

    def prepare(self) -> None:
        self.matcher.prepare()

    def measure(self, frame: np.ndarray, effort: Array) -> Measurement:
        self._time += 1
        matches = self._locate(frame, effort)
        if not matches.found:
            self.forget()
            return Measurement(matches.support)
        ambiguity = "another place looks as much like the goal" * self._ambiguous
        return dataclasses.replace(self.compare(matches, effort), ambiguity=ambiguity)

    def forget(self) -> None:
        """Drop what the frames so far have shown."""
        self._depths = None

    def expected(self, effort: Array) -> Array | None:
        """The warp (3, 3) of a still scene after this effort, if the last frame's is known."""
        if self._depths is None:
            return None
        last = self._depths.last
        # Near the goal start afresh: where little was matched, the last warp may have gone astray.
        warp = np.eye(3) if _in_place(last) else last.warp
        points = last.points[::3]
        places = warped(warp, points)
        inside = ((places > 0) & (places < self.size)).all(axis=1)
        moved = places + self.flow.interaction(places) @ effort
        return fit_warp(points, moved, np.multiply.outer(inside, np.eye(2)), warp)[0]

    def compare(
        self, matches: Matches, effort: Array, velocity: Array = STILL, horizon: float = 1.0
    ) -> Measurement:
        """The error that matches show, in `horizon` steps if they move at `velocity` [pixels]."""
        points, halfway = matches.points, (matches.points + matches.seen) / 2
        self._depths = self._depths or Depths(self.flow, self._unit, matches)
        inverse_depths = self._depths.update(matches, effort, velocity)[:, None, None]
        design = self.flow.interaction(halfway) + inverse_depths * self.flow.parallax(halfway)
        design, prior = design * self._unit, np.full(len(effort), FARTHEST**-2)
        fit = robust_fit(design, points - matches.seen, matches.information, prior)
        converged = self._convergence(fit, matches)

        weighted = design.mT @ (matches.information * fit.weights[:, None, None])
        curvature = (weighted @ design).sum(axis=0) + np.eye(len(effort)) / RESOLUTION**2
        feedforward = np.linalg.solve(curvature, weighted.sum(axis=0) @ velocity) * horizon
        steps = fit.x + (self._probe() - feedforward) / GAIN
        to_steps = np.c_[np.diag(1 / self._unit), -steps]
        damping = _damping(fit.precision, steps) * np.eye(len(effort))
        middle = points.mean(axis=0, keepdims=True)
        right, down = ((warped(matches.warp, middle) - middle)[0] / self.size).tolist()
        return Measurement(
            matches.support,
            to_steps.T @ fit.precision @ to_steps,
            ((1 / GAIN - 1) * fit.precision + damping) / np.outer(self._unit, self._unit),
            (right, down),
            converged,
        )

    def _locate(self, frame: np.ndarray, effort: Array) -> Matches:
        guess = self.expected(effort)
        near = None if guess is None else self.matcher.refine(frame, guess)
        if near and near.found:
            # On a tiled floor much fits one tile off, so look round once before settling there.
            check = not self._checked and near.support < WHOLE and _in_place(near)
            self._checked |= check
            settled = near.evidence > SURE and not self._ambiguous
            if not check and (settled or self._time < self._searched + PAUSE):
                return near
        candidates, self._searched = self.matcher.search(frame), self._time
        # The place that has been followed keeps its lead, unless another is clearly better.
        kept = near and near.found and near.evidence > HYSTERESIS * candidates[0].evidence
        best = near if near and kept else candidates[0]
        if not kept:
            self.forget()
        self._ambiguous = any(_competes(other, best) for other in candidates)
        return best

    def _probe(self) -> Array | float:
        """A step in each weak direction, once, if the depths so far can't explain the image."""
        if not (self._convergence.stuck and self._probes and self._time > self._probed + PAUSE):
            return 0.0
        self._probed = self._time
        return PROBE * self._probes.pop()


def _damping(precision: Array, steps: Array) -> float:
    """Levenberg's λ: the least, from the prior's upwards, that keeps the step within `LONGEST`."""
    curvatures, directions = np.linalg.eigh(precision / GAIN)
    gradient, least = directions.T @ precision @ steps, RESOLUTION**-2

    def excess(damping: float) -> float:
        return float(np.linalg.norm(gradient / (curvatures + damping))) - LONGEST

    if excess(least) <= 0:
        return least
    return scipy.optimize.brentq(excess, least, 2 * np.linalg.norm(gradient) / LONGEST, rtol=1e-3)


def _in_place(matches: Matches) -> bool:
    gaps = np.linalg.norm(matches.seen - matches.points, axis=1)
    return bool(matches.information[:, 0, 0] @ np.sign(NEAR - gaps) > 0)


def _competes(other: Matches, best: Matches) -> bool:
    """Whether `other` is elsewhere, shows much of the goal, and fits as well."""
    if not (other.found and other.support > best.support / 2):
        return False
    gaps = np.linalg.norm(warped(other.warp, best.points) - warped(best.warp, best.points), axis=1)
    return gaps.min() > 4 and other.support * best.visible > 0.95 * best.support * other.visible
