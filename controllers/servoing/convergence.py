"""Testing whether a servo is at its goal, from what its matched points can and can't show."""

from collections import deque

import numpy as np

from mbrl.core.errors import Array
from mbrl.vision.matching import Matches
from mbrl.vision.matching.robust import Fit

# Lengths are in units of effort that move the image by 3 pixels.
CLOSE = 0.04  # the most error that may be seen, in frames that weren't enlarged,
CERTAIN = 0.07, 0.25  # and its largest standard deviation, from a changed scene to the same one
ALIGNED = 1.5  # the most χ² of what is left of the displacements
STUCK = 0.15  # with more than that, a fit that sees less error than this is wrong
WINDOW = 4  # [steps] over which the error is averaged in the weak directions
WEAK, REDUNDANT = 0.15, 0.003  # motions that have less than these shares of the largest effect


class ConvergenceTest:
    """Tests each singular direction of the interaction matrix by how well it is observed.

    A step aside, with a turn that keeps the view, shows only as perspective and parallax. In such
    a weak direction a wrong model can hide much, so more is asked: the error must stay far below
    its standard deviation, and no part of the image may be left displaced. The latter is also
    asked if some motion seems to have no effect, since it may only have gone unexplored.

    Args:
        effects: (n, m) of a unit of each effort on points all over the image.

    Attributes:
        weak: (k, m) those directions.
        stuck: whether the fit sees nothing left to mend, but the image is still displaced.
    """

    def __init__(self, effects: Array, enlargement: float) -> None:
        _, sizes, directions = np.linalg.svd(effects, full_matrices=False)
        shares = sizes[sizes > REDUNDANT * sizes[0]] / sizes[0]  # a spare joint needn't return
        self._directions, self._is_weak = directions[: len(shares)], shares < WEAK
        self.weak = self._directions[self._is_weak]
        self._strict = len(self.weak) > 0 or len(shares) < len(sizes)
        self._close = CLOSE * enlargement * np.where(self._is_weak, 0.4, 1)
        self._errors: deque[Array] = deque(maxlen=WINDOW if len(self.weak) else 1)
        self._converged = self.stuck = False

    def __call__(self, fit: Fit, matches: Matches) -> bool:
        self._errors.append(error := self._directions @ fit.x)
        sds = np.sqrt(np.diag(self._directions @ fit.covariance @ self._directions.T))
        allowed = np.maximum(self._close, sds / 4)
        errors = np.maximum(abs(np.mean(self._errors, axis=0)), abs(error) / 4) / allowed
        uncertainties = sds / np.interp(matches.support, [0, 1], CERTAIN)
        misaligned = _misalignment(matches, fit.weights) / ALIGNED if self._strict else 0
        full = len(self._errors) == self._errors.maxlen
        self.stuck = full and misaligned > 1 and abs(np.mean(self._errors, axis=0)).max() < STUCK
        most = 1.5 if self._converged else 1  # hysteresis, so that noise doesn't make it flicker
        self._converged = full and max(*errors / most, *uncertainties, misaligned) < most
        return self._converged


def _misalignment(matches: Matches, weights: Array) -> float:
    """χ² of the mean displacements of 4 × 4 regions, for each degree of freedom."""
    corner, size = matches.points.min(axis=0), np.ptp(matches.points, axis=0) + 1
    regions = (4 * (matches.points - corner) / size).astype(int) @ [1, 4]
    information, sums = matches.information * weights[:, None, None], np.zeros((16, 2, 3))
    shifts = (matches.seen - matches.points)[..., None]
    np.add.at(sums, regions, np.dstack([information, information @ shifts]))
    means = np.linalg.solve(sums[..., :2] + np.eye(2), sums[..., 2:])
    return float(np.sum(means * sums[..., 2:])) / 32
