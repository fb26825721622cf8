"""Homographies (3, 3) between pixels (x, y), whose centres lie at whole numbers."""

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.vision.matching.robust import Fit, robust_fit

# How far a fit may well take a point 64 pixels from the middle, through each parameter [pixels].
PRIOR_SD = np.array([6, 6, 50, 6, 6, 50, 6, 6])
RADIUS = 64.0


def similarity(
    centre: ArrayLike, turn: float = 0.0, zoom: float = 1.0, shift: ArrayLike = (0, 0)
) -> Array:
    """Turn [rad] and zoom about `centre`, and then shift."""
    cos, sin = zoom * np.cos(turn), zoom * np.sin(turn)
    warp = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    warp[:2, 2] = np.add(centre, shift) - warp[:2, :2] @ centre
    return warp


def translation(shift: Array) -> Array:
    return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]], float)


def warped(warp: Array, points: Array) -> Array:
    """Where points (n, 2) go."""
    return (points @ warp[:2, :2].T + warp[:2, 2]) / _depths(warp, points)


def warp_slopes(warp: Array, points: Array) -> Array:
    """The Jacobian (n, 2, 2) of `warped` at each point."""
    bend = warped(warp, points)[:, :, None] * warp[2, :2]
    return (warp[:2, :2] - bend) / _depths(warp, points)[:, :, None]


def fit_warp(points: Array, seen: Array, information: Array, guess: Array) -> tuple[Array, Fit]:
    """The homography that takes most `points` (n, 2) to `seen`, by the direct linear transform.

    What they leave open stays as in `guess`, except for perspective, which tends to none.
    """
    middle = points.mean(axis=0)
    there = warped(guess, middle[None])[0]
    slope = warp_slopes(guess, middle[None])[0]
    p, q = (points - middle) / RADIUS, seen - there
    design = np.zeros((len(points), 2, 8))
    design[:, 0, :2] = design[:, 1, 3:5] = p
    design[:, 0, 2] = design[:, 1, 5] = 1
    design[:, :, 6:] = -q[:, :, None] / RADIUS * p[:, None]
    start = np.append(np.zeros(6), RADIUS**2 * guess[2, :2] / _depths(guess, middle[None])[0])
    fit = robust_fit(design, q - (points - middle) @ slope.T, information, PRIOR_SD**-2.0, start)
    local = np.append(fit.x / RADIUS, 0).reshape(3, 3) * [[1, 1, RADIUS]] / [[1], [1], [RADIUS]]
    local[:2, :2] += slope
    local[2, 2] = 1
    return translation(there) @ local @ translation(-middle), fit


def _depths(warp: Array, points: Array) -> Array:
    """(n, 1). Points beyond the horizon are kept just short of it, far outside any image."""
    return np.maximum(points @ warp[2, :2] + warp[2, 2], 1e-3)[:, None]
