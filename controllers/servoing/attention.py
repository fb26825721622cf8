"""Learning where to look: at the part of the goal image whose displacement goes with the cost.

The measure is Spearman's rank correlation, so the cost may be any rising function of the distance.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
import scipy.ndimage

from controllers.servoing.experience import replay
from controllers.servoing.weights import window
from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.tracking.correlation import Correlator, peak_shifts

GRID = 16  # candidate places along each side
FRAMES = 20  # of each episode, every other one from its start: later the target looks different
FEWEST_EPISODES = 2  # in one, something else often moves just as the target does
MARGIN = 0.5  # by which a place's correlation must beat the whole image's and the typical place's


def displacements(episode: Episode, dynamics: CameraDynamics) -> Array:
    """(frames, GRID² + 2): how far each place's content has moved, then the whole's; the cost."""
    pyramid = dynamics.pyramid
    corners = [np.array([j, i, j + 1, i + 1]) / GRID for i, j in np.ndindex(GRID, GRID)]
    windows = np.array([window(pyramid, box) for box in [*corners, None]])
    correlator, rows = Correlator(windows, np.ones(len(pyramid.mean))), []
    for t, frame, goal in itertools.islice(replay(episode, dynamics, stride=2), FRAMES + 1):
        if 0 < t <= len(episode) - episode.terminated:  # a final cost may hold a penalty
            scores = correlator(goal, pyramid.encode(frame))
            shifts = peak_shifts(scores, scores.reshape(len(windows), -1).argmax(axis=1))
            rows.append([*np.linalg.norm(shifts, axis=1), -np.asarray(episode.rewards)[t - 1]])
    return np.reshape(rows, (-1, len(windows) + 1))


def find_target(tables: Sequence[Array]) -> Array | None:
    """A box (4,) from episodes' `displacements`, or None if the whole image does about as well."""
    if len(tables) < FEWEST_EPISODES or sum(map(len, tables)) < FRAMES:
        return None
    ranks = scipy.stats.rankdata(np.concatenate(tables), axis=0)
    ranks = ranks - ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
    *places, whole = ranks[:, -1] @ ranks[:, :-1]
    fits, usual = np.reshape(places, (GRID, GRID)), max(np.median(places), whole)
    if fits.max() < usual + MARGIN:
        return None

    level = fits.max() - MARGIN / 2
    regions, _ = scipy.ndimage.label(fits > level)
    inside = regions == regions.flat[fits.argmax()]
    points, shares = np.argwhere(inside)[:, ::-1] + 0.5, fits[inside] - level
    middle = np.average(points, axis=0, weights=shares)
    reach = 1.2 * np.sqrt(np.average((points - middle) ** 2, axis=0, weights=shares) + 1 / 12)
    return np.r_[middle - reach, middle + reach] / GRID
