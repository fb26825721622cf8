"""Dense matches between a goal image and another view: found by features, refined by pixels."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from scipy.spatial import KDTree
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.features import Features
from mbrl.vision.matching.patches import Patches, image_pyramid
from mbrl.vision.matching.robust import with_noise
from mbrl.vision.matching.voting import CELL, describe, vote
from mbrl.vision.matching.warps import fit_warp, warp_slopes, warped

LEVELS = 3
PARALLAX = 1.0  # by which a true match may well miss the homography [pixels]
CHANCE = 2.0  # the most that n wrong patches are recognised, as a multiple of √n
AMPLE = 0.6  # the share that will do for a goal with too few patches to beat chance
SURE = 1.5  # with less evidence than this, a search might find a better place
CANDIDATES = 4  # places that a search tries
HOPELESS = 0.3  # it rejects one that has less evidence before the finest level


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
        enlargement: by which the frames were scaled up. Detail finer than the camera's is ignored.
    """

    def __init__(
        self,
        goal: np.ndarray,
        features: Features,
        mask: np.ndarray | None = None,
        enlargement: float = 1.0,
    ) -> None:
        self.goal, self.features = goal, features
        self.mask = np.asarray(np.ones(goal.shape[:2]) if mask is None else mask, np.float32)
        finest = int(np.clip(np.log2(enlargement) + 0.5, 0, LEVELS - 1))
        self._levels = [
            Patches(image, self.mask[:: 2**level, :: 2**level], level)
            for level, image in enumerate(image_pyramid(goal, LEVELS))
            if level >= finest
        ][::-1]
        self._levels = [level for level in self._levels if len(level.points)]
        self.points = np.vstack([np.zeros((0, 2)), *(level.points for level in self._levels)])
        self._parents = (
            [0]
            + [  # each patch's nearest on the level before
                KDTree(coarse.points).query(fine.points)[1]
                for coarse, fine in zip(self._levels, self._levels[1:], strict=False)
            ]
        )

    def match(self, image: np.ndarray, guess: Array | None = None) -> Matches:
        """Refine `guess` (3, 3), such as the last image's warp. If that is unsure, search too."""
        near = [] if guess is None else [self.refine(image, guess)]
        if near and near[0].evidence > SURE:
            return near[0]
        return max([*near, *self.search(image)], key=lambda matches: matches.evidence)

    def refine(self, image: np.ndarray, warp: Array) -> Matches:
        """Align the patches from coarse to fine, starting within some 8 pixels by `warp` (3, 3)."""
        return self._refine(image_pyramid(image, LEVELS), warp)

    def search(self, image: np.ndarray) -> list[Matches]:
        """The likeliest places of the goal in the whole image, refined. The best comes first."""
        pyramid, (cells, weights) = image_pyramid(image, LEVELS), self._cells
        described = describe(self.features, image)
        voted = vote(cells, weights, described, CANDIDATES) if len(weights) else []
        found = [self._refine(pyramid, warp, HOPELESS) for warp in [np.eye(3), *voted]]
        if max(matches.evidence for matches in found) < SURE:  # a rough guess takes two rounds
            found = [self._refine(pyramid, m.warp) if m.evidence > HOPELESS else m for m in found]
        return sorted(found, key=lambda matches: -matches.evidence)

    def prepare(self) -> None:
        """Do now what the first call would: load the compiled code, and describe the goal."""
        self.refine(self.goal, np.eye(3))
        _ = self._cells

    @functools.cached_property
    def _cells(self) -> tuple[tuple[Array, Tensor], Array]:
        """The places and descriptors of the goal's cells that count, and their weights."""
        places, descriptors = describe(self.features, self.goal)
        step = max(1, round(CELL * places.shape[1] / self.mask.shape[1]))
        places, descriptors = places[::step, ::step].reshape(-1, 2), descriptors[::step, ::step]
        weights = scipy.ndimage.map_coordinates(self.mask, places.T[::-1], order=1, mode="nearest")
        used = np.flatnonzero(weights > 0)
        return (places[used], descriptors.flatten(0, 1)[used]), weights[used]

    def _refine(self, pyramid: list[np.ndarray], warp: Array, least: float = 0.0) -> Matches:
        """The finest level is left unmatched if the one before it has under `least` evidence."""
        seen, information = self.points.copy(), np.zeros((len(self.points), 2, 2))
        parallax, start, support, visible, evidence = np.zeros((1, 2)), 0, 0.0, 0.0, 0.0
        for number, (level, parents) in enumerate(zip(self._levels, self._parents, strict=False)):
            if number == LEVELS - 1 and evidence < least:
                break
            points, image = level.points, pyramid[level.scale.bit_length() - 1]
            starts = warped(warp, points) + parallax[parents]
            found = level.align(image, starts, warp_slopes(warp, points))
            loose = with_noise(found.information, PARALLAX)
            warp, fit = fit_warp(points, found.seen, loose, warp)
            inliers, rows = fit.weights > 0, slice(start, start := start + len(points))
            seen[rows], information[rows] = found.seen, found.information * inliers[:, None, None]

            # The next level starts where this one ended, as far as that is known.
            alike = found.alike & inliers
            missed = (found.seen - warped(warp, points)) * alike[:, None]
            parallax = PARALLAX**2 * (loose @ missed[..., None])[..., 0]
            recognised, in_view = (float(level.distinct @ x) for x in (alike, found.visible))
            total = float(level.distinct.sum()) + 1e-9
            support, visible = recognised / total, in_view / total
            evidence = recognised / min(CHANCE * (in_view + 1) ** 0.5, AMPLE * total)
        return Matches(self.points, seen, information, warp, support, visible, evidence)
