"""Learning each point's depth on the way to the goal, from the parallax that the efforts cause."""

import numpy as np

from mbrl.core.errors import Array
from mbrl.vision.dynamics.flow import Flow
from mbrl.vision.matching import Matches
from mbrl.vision.matching.robust import robust_fit, with_noise
from mbrl.vision.matching.warps import warped

PRIOR_SD = 4.0  # of α, since a new scene's depths may vary more than those explored
NOISE = 0.15  # of a point about its path [pixels]
MEMORY = 10.0  # the path over which a depth is remembered [units]
FAINT = 0.09  # a motion that shows less is taken as commanded [pixels² in a unit]


class Depths:
    """The α of the flow model, by a regression for each point on the parallax summed so far.

    Args:
        unit: (m,) efforts that move the image about alike.

    Attributes:
        last: the latest matches.
    """

    def __init__(self, flow: Flow, unit: Array, first: Matches) -> None:
        self.flow, self.unit, self.last = flow, unit, first
        self._expected, self._parallax = np.zeros((2, len(first.points), 2))
        self._sums = np.zeros((len(first.points), 3, 4))  # normal equations, for an offset and α

    def update(self, matches: Matches, effort: Array, drift: Array) -> Array:
        """α (n,), after an effort (m,) during which the points also drifted (2,) by themselves."""
        before, self.last = self.last, matches
        path = (warped(before.warp, matches.points) + warped(matches.warp, matches.points)) / 2
        path = path.clip(0, 2 * self.flow.middle)
        design, steps = self.flow.interaction(path) * self.unit, effort / self.unit

        # Motors don't do quite as they are told, and that mustn't pass for parallax.
        both = with_noise(matches.information, 1) * before.information.any((1, 2), keepdims=True)
        missed = matches.seen - before.seen - design @ steps - drift
        prior = np.full(len(steps), FAINT * both[:, 0, 0].sum() + 1e-9)
        steps = steps + robust_fit(design, missed, both, prior).x

        self._expected += design @ steps + drift
        self._parallax += self.flow.parallax(path) @ (steps * self.unit)
        offsets = np.broadcast_to(np.eye(2), (len(path), 2, 2))
        rows = np.dstack([offsets, self._parallax, matches.seen - self._expected])
        self._sums *= np.exp(-np.linalg.norm(steps) / MEMORY)
        self._sums += rows[..., :3].mT @ with_noise(matches.information, NOISE) @ rows
        ridge = np.diag([1e-9, 1e-9, PRIOR_SD**-2])
        solved = np.linalg.solve(self._sums[..., :3] + ridge, self._sums[..., 3:])
        return solved[:, 2, 0].astype(float)
