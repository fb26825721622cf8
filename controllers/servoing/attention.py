"""Learning where to look: at the part of the goal image whose misfit explains the cost."""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import scipy.stats

from controllers.servoing.experience import replay
from controllers.servoing.search import Search
from controllers.servoing.weights import window
from mbrl.episode import Episode
from mbrl.errors import Array
from mbrl.vision.dynamics import FeatureDynamics

GRID = 16  # candidate places along each side
MARGIN = 0.2  # by which a place's correlation must beat the whole image's, and the typical place's


def misfits(episode: Episode, dynamics: FeatureDynamics) -> Array:
    """Rows (frames, 2, GRID² + 2) for each place, then the whole image, then the step's cost.

    The first measure is how far a place's content has moved. It shows the target while the servo
    still clings to the background. The second is how unlike the goal the place has become. It
    sharpens the picture once the target has been followed.
    """
    corners = [np.array([j, i, j + 1, i + 1]) / GRID for i, j in np.ndindex(GRID, GRID)]
    windows = np.array([window(dynamics.pyramid, box) for box in [*corners, None]])
    search = Search(windows, np.ones(len(dynamics.pyramid.mean)))
    lengths = np.linalg.norm(search.shifts, axis=-1).ravel()
    costs, rows = -np.asarray(episode.rewards), []
    for t, maps, goal in replay(episode, dynamics, stride=3):
        if 0 < t <= len(episode) - episode.terminated:  # a final cost may hold a penalty
            scores = search(goal, maps).reshape(len(windows), -1)
            measures = lengths[scores.argmax(axis=1)], -scores[:, lengths.argmin()]
            rows.append(np.c_[measures, [costs[t - 1]] * 2])
    return np.reshape(rows, (-1, 2, GRID**2 + 2))


def find_target(tables: Sequence[Array]) -> Array | None:
    """A box (4,) from episodes' `misfits`, or None if the whole image does as well."""
    table = np.concatenate(tables)
    if len(tables) < 2 or len(table) < 20:
        return None
    # The median place moves with a turn or a zoom, which the whole image's shift doesn't show.
    median = np.median(table[..., :-2], axis=-1, keepdims=True)
    ranks = scipy.stats.rankdata(np.concatenate([median, table], axis=-1), axis=0)
    ranks -= ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
    typical, *places, whole, _ = (ranks * ranks[..., -1:]).sum(axis=0).mean(axis=0)
    fits = scipy.ndimage.gaussian_filter(np.reshape(places, (GRID, GRID)), 0.5)
    usual = max(typical, whole, 0)
    if fits.max() < usual + MARGIN:
        return None

    level = usual + 0.6 * (fits.max() - usual)
    regions, _ = scipy.ndimage.label(fits > level)
    inside = regions == regions.flat[fits.argmax()]
    points, shares = np.argwhere(inside)[:, ::-1] + 0.5, (fits[inside] - level) ** 2
    middle = np.average(points, axis=0, weights=shares)
    reach = 1.5 * np.sqrt(np.average((points - middle) ** 2, axis=0, weights=shares) + 1 / 12)
    return np.r_[middle - reach, middle + reach] / GRID
