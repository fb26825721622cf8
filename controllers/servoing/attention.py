"""Learning where to look: at the part of the goal image whose displacement explains the cost."""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import scipy.stats

from controllers.servoing.experience import replay
from controllers.servoing.search import Search, refine
from controllers.servoing.weights import window
from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.vision.dynamics import FeatureDynamics

GRID = 16  # candidate places along each side
FEWEST_EPISODES = 3  # in fewer, something else often moves just as the target does
CLEAR = 0.04, 0.4  # displacements that are neither noise nor likely mismatches [image sides]
MARGIN = 0.5  # by which a place must beat the whole image and the typical place
EXPLAINED = 0.5  # above this correlation the cost is about the whole view, and no box is sought


def block_matches(episode: Episode, dynamics: FeatureDynamics) -> Array:
    """(frames, 3, GRID² + 1): a displacement, a likeness and the cost, for each place.

    The displacement is how far the place's content has moved since the goal image [image sides].
    The likeness is its correlation with what is there now. The last place is the whole image.
    """
    pyramid = dynamics.pyramid
    corners = [np.array([j, i, j + 1, i + 1]) / GRID for i, j in np.ndindex(GRID, GRID)]
    windows = np.array([window(pyramid, box) for box in [*corners, None]])
    search, rows = Search(windows, np.ones(len(pyramid.mean))), []
    for t, frame, goal in replay(episode, dynamics, stride=2):
        if 0 < t <= min(len(episode) - episode.terminated, 40):  # a final cost may hold a penalty
            scores = search(goal, pyramid.encode(frame))
            flat = scores.reshape(len(windows), -1)
            shifts = refine(scores, flat.argmax(axis=1)) / np.sqrt(pyramid.counts[0])
            cost = np.full(len(windows), -np.asarray(episode.rewards)[t - 1])
            rows.append([np.linalg.norm(shifts, axis=1), flat[:, flat.shape[1] // 2], cost])
    return np.reshape(rows, (-1, 3, len(windows)))


def find_target(tables: Sequence[Array]) -> Array | None:
    """A box (4,) from episodes' `block_matches`, or None if the whole image does as well.

    While the servo still clings to the background, the target shows by moving in proportion to
    the cost. Once it has been followed, it is what still looks like the goal when the cost is low.
    """
    displacements, likeness, costs = np.concatenate(tables).transpose(1, 0, 2)
    if len(tables) < FEWEST_EPISODES or len(costs) < 20 or not np.ptp(costs):
        return None
    if _whole_image_explains(tables) > EXPLAINED:
        return None
    costs = costs - min(costs.min(), 0)
    # The cost may go with a distance, or with its square.
    moves = np.maximum(_consensus(displacements, costs), _consensus(displacements, np.sqrt(costs)))
    fits = 4 * moves - _correlation(likeness, scipy.stats.rankdata(costs[:, 0]))
    usual = max(np.median(fits), fits[-1])
    fits = scipy.ndimage.gaussian_filter(fits[:-1].reshape(GRID, GRID), 0.5)
    if fits.max() < usual + MARGIN:
        return None

    level = (usual + fits.max()) / 2
    regions, _ = scipy.ndimage.label(fits > level)
    inside = regions == regions.flat[fits.argmax()]
    points, shares = np.argwhere(inside)[:, ::-1] + 0.5, (fits[inside] - level) ** 2
    middle = np.average(points, axis=0, weights=shares)
    reach = 1.5 * np.sqrt(np.average((points - middle) ** 2, axis=0, weights=shares) + 1 / 12)
    return np.r_[middle - reach, middle + reach] / GRID


def _whole_image_explains(tables: Sequence[Array]) -> float:
    """The rank correlation of the cost's rises with the falls in the whole image's likeness."""
    changes = np.concatenate([np.diff(table[:, 1:, -1], axis=0) for table in tables])
    likeness, costs = scipy.stats.rankdata(changes, axis=0).T
    return -float(_correlation(likeness[:, None], costs)[0])


def _consensus(displacements: Array, costs: Array) -> Array:
    """For each place, the largest share of frames that agree within 15% on their ratio."""
    clear = (CLEAR[0] < displacements) & (displacements < CLEAR[1]) & (costs > 0)
    bins = (10 * np.log(displacements[clear] / costs[clear]) + 200).clip(0, 399).astype(int)
    counts = np.zeros((400, costs.shape[1]))
    np.add.at(counts, (bins, clear.nonzero()[1]), 1)
    return (counts[:-2] + counts[1:-1] + counts[2:]).max(axis=0) / len(costs)


def _correlation(columns: Array, other: Array) -> Array:
    columns, other = columns - columns.mean(axis=0), other - other.mean()
    return other @ columns / (np.linalg.norm(columns, axis=0) * np.linalg.norm(other)).clip(1e-9)
