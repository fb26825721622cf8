"""A target's own motion, from one frame to the next.

Its pixels are those that its motion explains better than the background's, which the flow model
gives. So a look-alike that passes close by, at another velocity, doesn't take the target with it.
"""

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F

from mbrl.core.errors import Array
from mbrl.vision.dynamics.flow import Flow
from mbrl.vision.features import as_planes

SAMPLES = 43  # along each side of the window that goes with the target
OUTLIER, NOISE = 17.0, 10.0  # differences of colour [grey levels]
LEARNING = 0.25  # of which pixels are the target's, in one step
OWN = 0.15  # the least evidence that one is
SMOOTHING = 0.5  # of the velocity, in one step
FOLLOWED = 0.7  # the least correlation of the target with itself a frame later


class LucasKanade:
    """Lucas–Kanade tracking of the pixels that move with the target. All is (x, y) [pixels].

    Args:
        place: (2,) of the target in `frame`.
        spread: (2,) the standard deviations of its pixels about that.

    Attributes:
        velocity: (2,) against the background, in a step.
    """

    def __init__(self, frame: np.ndarray, flow: Flow, place: Array, spread: Array) -> None:
        self.flow, self.place, self.velocity = flow, place, np.zeros(2)
        line = np.linspace(-1, 1, SAMPLES) * np.clip(4 * spread.max(), 24, 48)
        self._grid, self._spacing = np.stack(np.meshgrid(line, line), axis=-1), line[1] - line[0]
        self._frame, self._prior = _smoothed(frame), self._window(spread)
        self._near, self._own = self._window(line[-1] / 2), 0.4 * self._prior

    def advance(self, frame: np.ndarray, effort: Array) -> bool:
        """Follow the target into a frame, after an effort (m,). False if that fails."""
        earlier, self._frame = self._frame, _smoothed(frame)
        window = self.place + self._grid
        background = (self.flow.interaction(window.reshape(-1, 2)) @ effort).reshape(window.shape)
        carried, before = background[SAMPLES // 2, SAMPLES // 2], _sampled(earlier, window)
        slopes = np.stack(np.gradient(before, self._spacing, axis=(2, 1)), axis=-1).reshape(-1, 2)
        weights = (self._own - OWN).clip(0) * self._near + 0.01 * self._prior
        step = carried + self.velocity
        for _ in range(4):
            after = _sampled(self._frame, window + step)
            robust = weights / (1 + np.square(after - before).sum(axis=0) / OUTLIER**2)
            weighted = slopes.T * np.tile(robust.ravel(), 3)
            curvature = weighted @ slopes
            curvature += (0.01 * np.trace(curvature) + 1e-6) * np.eye(2)
            step = step - np.linalg.solve(curvature, weighted @ (after - before).ravel())
        if not _correlation(before, after, weights) > FOLLOWED:
            self.place = self.place + carried
            return False

        still = _sampled(earlier, window + step - background)
        misses = np.abs(after - [still, before]).sum(axis=1)
        theirs, ours = scipy.ndimage.gaussian_filter(misses, 0.6, radius=1, axes=(1, 2))
        self._own += LEARNING * ((theirs - ours) / (theirs + ours + NOISE) - self._own)
        self.place = self.place + step
        self.velocity += SMOOTHING * (step - carried - self.velocity)
        return True

    def correct(self, place: Array) -> None:
        """Call this place the target's. Its pixels stay where they are."""
        shift, self.place = (self.place - place) / self._spacing, place
        self._own = scipy.ndimage.shift(self._own, shift[::-1], order=1)

    def off_centre(self) -> Array:
        """From `place` to the middle (2,) of the outline of the pixels that move with it."""
        own = self._own > OWN
        blobs, _ = scipy.ndimage.label(scipy.ndimage.maximum_filter(own, 5))
        shares = np.bincount(blobs.ravel(), (own * self._prior).ravel())
        if not (outline := own & (shares > 0.15 * shares.max())[blobs]).any():
            return np.zeros(2)
        return np.quantile(self._grid[outline], [0.02, 0.98], axis=0).mean(axis=0)

    def _window(self, spread: Array) -> Array:
        return np.exp(-0.5 * np.square(self._grid / spread).sum(axis=-1))


def _smoothed(frame: np.ndarray) -> torch.Tensor:
    return F.avg_pool2d(as_planes(frame), 3, 1, 1, count_include_pad=False)


def _sampled(image: torch.Tensor, places: Array) -> np.ndarray:
    """The colours (3, a, b) at places (a, b, 2)."""
    grid = torch.tensor(2 * places / np.subtract(image.shape[:1:-1], 1) - 1).float()[None]
    return F.grid_sample(image, grid, padding_mode="border", align_corners=True)[0].numpy()


def _correlation(a: np.ndarray, b: np.ndarray, weights: Array) -> float:
    weights = weights / weights.sum()
    a, b = (x - (x * weights).sum(axis=(1, 2), keepdims=True) for x in (a, b))
    ab, aa, bb = (np.sum(weights * x * y) for x, y in [(a, b), (a, a), (b, b)])
    return ab / np.sqrt(aa * bb + 1e-9)
