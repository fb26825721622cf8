"""Dense matches between a goal image and another view: found by features, refined by pixels."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from scipy.spatial import KDTree
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.features import Features
from mbrl.vision.matching.patches import Patches, image_pyramid
from mbrl.vision.matching.robust import widened
from mbrl.vision.matching.voting import CELL, describe, vote
from mbrl.vision.matching.warps import fit_warp, similarity, warp_slopes, warped

LEVELS = 3
PARALLAX = 1.0  # by which a true match may well miss the homography [pixels]
CHANCE = 2.0  # the most that n wrong patches are recognised, as a multiple of √n
AMPLE = 0.6  # the share that will do for a goal with too few patches to beat chance
SURE = 1.5  # with less evidence than this, a search might find a better place
RIVALS = 4  # places that a search tries


@dataclass(frozen=True)
class Matches:
    """Where the goal's n patches are in an image. Pixels are (x, y).

    Attributes:
        points: (n, 2) the patches' centres in the goal. They are the same for every image.
        seen: (n, 2) their centres in the image.
        information: (n, 2, 2) the inverse covariance of `seen` [1/pixel²]. It is zero for what
            has changed or left the view, and nearly singular on a straight edge.
        warp: (3, 3) the homography from the goal to the image that most patches follow.
        support: the share of the goal's detail that was recognised,
        visible: and the share that `warp` puts in view.
        evidence: how much was recognised, in multiples of what chance would give.
    """

    points: Array
    seen: Array
    information: Array
    warp: Array
    support: float
    visible: float
    evidence: float

    @property
    def found(self) -> bool:
        return self.evidence >= 1


class Matcher:
    """Finds one goal in many images, all (height, width, 3) uint8 and about 128 pixels a side.

    Args:
        features: for `search`.
        mask: (height, width) in [0, 1]: how much each pixel of the goal counts.
        turns: `search` looks for the goal turned by each of these, give or take 0.6 [rad].
        enlargement: by which the frames were scaled up. Detail finer than the camera's is ignored.
    """

    def __init__(
        self,
        goal: np.ndarray,
        features: Features,
        mask: np.ndarray | None = None,
        turns: Sequence[float] = (0.0,),
        enlargement: float = 1.0,
    ) -> None:
        self.goal, self.features, self.turns = goal, features, turns
        self.mask = np.asarray(np.ones(goal.shape[:2]) if mask is None else mask, np.float32)
        finest = int(np.clip(np.log2(enlargement) + 0.5, 0, LEVELS - 1))
        self._levels = [
            Patches(image, self.mask[:: 2**level, :: 2**level], level)
            for level, image in enumerate(image_pyramid(goal, LEVELS))
            if level >= finest
        ][::-1]
        self._levels = [level for level in self._levels if len(level.points)]
        self.points = np.vstack([np.zeros((0, 2)), *(level.points for level in self._levels)])
        self._parents = [
            KDTree(coarse.points).query(fine.points)[1]
            for coarse, fine in zip(self._levels, self._levels[1:], strict=False)
        ]

    def match(self, image: np.ndarray, guess: Array | None = None) -> Matches:
        """Refine `guess` (3, 3), such as the last image's warp. In doubt, search too."""
        near = [] if guess is None else [self.refine(image, guess)]
        if near and near[0].evidence > SURE:
            return near[0]
        return max([*near, *self.search(image)], key=lambda matches: matches.evidence)

    def refine(self, image: np.ndarray, warp: Array) -> Matches:
        """Align the patches from coarse to fine, starting within some 8 pixels by `warp` (3, 3)."""
        return self._refine(image_pyramid(image, LEVELS), warp)

    def search(self, image: np.ndarray) -> list[Matches]:
        """The likeliest places of the goal in the whole image, refined. The best comes first."""
        described, pyramid = describe(self.features, image), image_pyramid(image, LEVELS)
        guesses = [
            (votes, warp @ turn)
            for turn, cells, weights in self._views
            for votes, warp in vote(cells, weights, described, RIVALS)
        ]
        guesses.sort(key=lambda guess: -guess[0])
        warps = [np.eye(3), *(warp for _, warp in guesses[:RIVALS])]
        rivals = [self._refine(pyramid, warp) for warp in warps]
        if max(matches.evidence for matches in rivals) < SURE:  # a rough guess takes two rounds
            rivals = [self._refine(pyramid, matches.warp) for matches in rivals]
        return sorted(rivals, key=lambda matches: -matches.evidence)

    @functools.cached_property
    def _views(self) -> list[tuple[Array, tuple[Array, Tensor], Array]]:
        """For each turn: its warp, the turned goal's cells that count, and their weights."""
        pixels = np.indices(self.mask.shape, float)[::-1].reshape(2, -1).T
        centre, views = (self.mask.ravel() + 1e-9) @ pixels / (self.mask + 1e-9).sum(), []
        for turn in (similarity(centre, angle) for angle in self.turns):
            back = np.linalg.inv(turn).astype(float)
            source = warped(back, pixels).T[::-1].reshape(2, *self.mask.shape)
            goal = [_sampled(channel, source, "nearest") for channel in self.goal.T.mT]
            places, descriptors = describe(self.features, np.dstack(goal))
            step = max(1, round(CELL * places.shape[1] / self.mask.shape[1]))
            places = places[::step, ::step].reshape(-1, 2)
            counts = _sampled(self.mask, source, "grid-constant")
            weights = _sampled(counts, places.T[::-1], "nearest")
            if (used := np.flatnonzero(weights > 0)).size:
                cells = places[used], descriptors[::step, ::step].flatten(0, 1)[used]
                views.append((turn, cells, weights[used]))
        return views

    def _refine(self, pyramid: list[np.ndarray], warp: Array) -> Matches:
        if not self._levels:
            return Matches(self.points, self.points, np.zeros((0, 2, 2)), warp, 0.0, 0.0, 0.0)
        seen, information, parallax = [], [], np.zeros((1, 2))
        for level, parents in zip(self._levels, [0, *self._parents], strict=True):
            points, image = level.points, pyramid[level.scale.bit_length() - 1]
            starts = warped(warp, points) + parallax[parents]
            found = level.align(image, starts, warp_slopes(warp, points))
            loose = widened(found.information, PARALLAX)
            warp, fit = fit_warp(points, found.seen, loose, warp)
            alike = found.alike & (fit.weights > 0)
            # The next level starts where this one ended, as far as that is known.
            missed = (found.seen - warped(warp, points)) * alike[:, None]
            parallax = PARALLAX**2 * (loose @ missed[..., None])[..., 0]
            seen.append(found.seen)
            information.append(found.information * (fit.weights > 0)[:, None, None])
        recognised, total = level.distinct @ alike, level.distinct.sum() + 1e-9
        visible = level.distinct @ found.visible
        chance = min(CHANCE * np.sqrt(visible + 1), AMPLE * total)
        figures = map(float, (recognised / total, visible / total, recognised / chance))
        return Matches(self.points, np.vstack(seen), np.vstack(information), warp, *figures)


def _sampled(image: np.ndarray, places: Array, mode: str) -> np.ndarray:
    return scipy.ndimage.map_coordinates(image, places, order=1, mode=mode)
