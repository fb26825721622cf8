"""Telling a robot from the objects that it moves, under a fixed camera, with no labels.

The background is the median image. Of the rest, what moves while something else lies still is the
robot, and what lies still is an object. Those cases label colours, which then sort every pixel.
A robot that has no colour of its own is found by a template instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from mbrl.core.storage import Saveable
from mbrl.vision.objects.template import matched, mean_template

LARGEST = 112  # a frame with more than this square's area is reduced [pixels]
FAINTEST = 14.0  # the least contrast that counts, in the channel that has most [grey levels]
LEVELS = 32  # of each channel, in the colours' histograms
LAG = 3  # [steps] before and after a frame, over which motion is judged
SAMPLES = 300  # frames for the background; five times as many teach the colours
LEAST_AREA = 3  # [pixels]
UNLIKE = 1.6  # the ratio of areas at which a template tells a robot from the objects


class Foreground(NamedTuple):
    """The n pixels that differ from the background.

    Attributes:
        places: (n,) column + i row, from the image's centre [pixels].
        colours: (n, 3), in the background's light.
        regions: (n,) the number of the connected region of each, from 0.
        robot, objects: (n,) how much of each pixel is one, and the other.
    """

    places: np.ndarray
    colours: np.ndarray
    regions: np.ndarray
    robot: np.ndarray
    objects: np.ndarray


@dataclass
class Segmenter(Saveable, kind="Segmenter"):
    """Sorts the pixels of (height, width, 3) uint8 frames into background, robot and objects.

    Attributes:
        background: (height, width, 3) float32.
        threshold: (height, width) the contrast with it that noise doesn't reach.
        robot_colours: (32, 32, 32) the chance that a colour is the robot's, or None if no robot
            was told apart. A colour that was never seen is an object's.
        trust: (32, 32, 32) from 0 for the colours of specks, as where the camera shakes, to 1.
        area: of a typical object [pixels].
        reach: (2,) right and down, the way that an arm points in from the image's edge, or zeros.
        template: (side, side, 3) the robot's look, where that serves in the place of its colours.
    """

    background: np.ndarray
    threshold: np.ndarray
    robot_colours: np.ndarray | None = None
    trust: np.ndarray = field(default_factory=lambda: np.ones((LEVELS,) * 3, np.float32))
    area: float = LEAST_AREA
    reach: Sequence[float] = (0.0, 0.0)
    template: np.ndarray | None = None

    @classmethod
    def fit(
        cls, films: Sequence[np.ndarray], stills: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Self:
        """From `films` (T, height, width, 3), and `stills` that have the objects elsewhere."""
        moments = [(film, t) for film in films for t in range(len(film))]
        moments = [moments[i] for i in rng.permutation(len(moments))[: 5 * SAMPLES]]
        frames = np.array([film[t] for film, t in moments[:SAMPLES]])
        plain = cls(_background(frames, stills[-SAMPLES:]), np.zeros(frames.shape[1:3], np.float32))
        # An object may cover a pixel in most frames, so its usual contrast is a low quantile.
        usual = np.quantile([plain._contrast(frame)[0] for frame in frames], 0.25, axis=0)
        usual = usual.clip(np.median(usual), 3 * np.median(usual) + 2)
        plain.threshold = np.maximum(FAINTEST, 5 * usual).astype(np.float32)
        plain.trust = _trust([plain.foreground(frame) for frame in frames])
        found = plain._with_robot(moments)
        pixels = [found.foreground(frame) for frame in frames]
        largest = [np.bincount(p.regions, p.objects, 1).max() for p in pixels]
        area = max(float(np.median(largest)), LEAST_AREA)
        return replace(found, area=area, reach=_reach(pixels, found._places[-1, -1]))

    @property
    def knows_robot(self) -> bool:
        return self.robot_colours is not None or self.template is not None

    @property
    def radius(self) -> float:
        """[pixels] of a disc with a typical object's area."""
        return float(np.sqrt(self.area / np.pi))

    def foreground(self, frame: np.ndarray) -> Foreground:
        lit, mask, cover = self._cut_out(frame)
        regions, colours = _regions(mask), lit[mask]
        chance = 0 * cover if self.robot_colours is None else self.robot_colours[_bins(colours)]
        if self.template is not None:
            chance = matched(self.template, lit - self.background, mask, regions)
        # A colour that both have, like a shadow's, counts for neither.
        robot, objects = (cover * np.clip(5 * p - 3.75, 0, 1) for p in (chance, 1 - chance))
        return Foreground(self._places[mask], colours, regions, robot, objects)

    @cached_property
    def _places(self) -> np.ndarray:
        height, width = self.threshold.shape
        return np.arange(width) - (width - 1) / 2 + 1j * (np.c_[:height] - (height - 1) / 2)

    def _contrast(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's with the background, and the frame in the background's light."""
        lit = _relit(frame, self.background)
        return _difference(lit, self.background), lit

    def _cut_out(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The relit frame, the mask of its foreground, and how much each pixel of that counts."""
        contrast, lit = self._contrast(frame)
        mask = contrast > self.threshold
        cover = np.minimum(contrast[mask] / self.threshold[mask] - 1, 1)  # edges count in part
        cover *= self.trust[_bins(lit[mask])]
        mask[mask] = cover > 0
        return lit, mask, cover[cover > 0]

    def _with_robot(self, moments: Sequence[tuple[np.ndarray, int]]) -> Self:
        """A copy that knows the robot, from frames in which one region moves and another rests."""
        moving, still, largest = [], [], []
        for film, t in moments:
            lit, mask, _ = self._cut_out(film[t])
            regions, colours = _regions(mask), lit[mask]
            others = film[max(t - LAG, 0)], film[min(t + LAG, len(film) - 1)]
            changes = [_difference(_relit(other, self.background), lit) for other in others]
            areas = np.bincount(regions)
            changed = np.array([np.bincount(regions, (c > self.threshold)[mask]) for c in changes])
            moves = (changed.min(0) > 0.3 * areas) & (areas >= LEAST_AREA)
            rests = (changed.max(0) < 0.15 * areas) & (areas >= LEAST_AREA)
            if moves.any() and rests.any():
                pixels = np.argwhere(mask)
                moving += [(lit, pixels[regions == i]) for i in np.flatnonzero(moves)]
                still.append(colours[rests[regions]])
                largest.append(colours[regions == np.argmax(areas * rests)])
        if len(still) < 0.05 * len(moments):
            return self
        area = np.quantile([len(pixels) for _, pixels in moving], 0.3)
        alone = [view for view in moving if len(view[1]) <= 1.3 * area]  # more is with an object
        own = [lit[*pixels.T] for lit, pixels in alone]
        robot, objects = _histogram(own), _histogram(still)
        chances = (robot / (robot + objects + 0.3 / LEVELS**3)).astype(np.float32)  # Bayes' rule
        # Things of another size than the robot's that mostly have its colours.
        lookalikes = [
            max(len(c) / area, area / len(c)) > UNLIKE and np.median(chances[_bins(c)]) > 0.1
            for c in largest
        ]
        if np.mean(lookalikes) > 0.1:
            views = [(lit - self.background, pixels) for lit, pixels in alone[:SAMPLES]]
            return replace(self, template=mean_template(views))
        if np.minimum(robot, objects).sum() > 0.7:  # one thing, which sometimes moves
            return self
        return replace(self, robot_colours=chances)


def reduced_size(size: Sequence[int]) -> tuple[int, int]:
    """A (height, width), divided by the least whole number that makes it small enough."""
    factor = int(np.ceil(np.sqrt(size[0] * size[1]) / LARGEST))
    return round(size[0] / factor), round(size[1] / factor)


def _background(frames: np.ndarray, stills: Sequence[np.ndarray]) -> np.ndarray:
    """The median. Where objects start it may show one, and the stills' median then takes over."""
    rough = np.median(frames[:30], axis=0).astype(np.float32)
    ours, theirs = (
        np.median([_relit(f, rough) for f in some], axis=0) for some in (frames, stills)
    )
    agreed = _difference(ours, theirs) < FAINTEST
    if agreed.mean() < 0.8:  # the stills show another scene
        return ours
    usual = _histogram([ours[agreed]])
    likelier = ~agreed & (usual[_bins(theirs)] > usual[_bins(ours)])
    return np.where(likelier[..., None], theirs, ours)


def _trust(samples: Sequence[Foreground]) -> np.ndarray:
    colours = np.concatenate([sample.colours for sample in samples])
    areas = np.concatenate([np.bincount(sample.regions)[sample.regions] for sample in samples])
    specks, every = _counts(colours[areas < LEAST_AREA]), _counts(colours)
    return np.clip(1.5 - 5 * specks / (every + 0.1), 0, 1).astype(np.float32)


def _reach(samples: Sequence[Foreground], corner: complex) -> tuple[float, float]:
    ways = []
    for places, _, _, robot, _ in samples:
        edge = robot * ((np.abs(places.real) == corner.real) | (np.abs(places.imag) == corner.imag))
        if edge.any():
            ways.append(np.average(places, weights=robot) - np.average(places, weights=edge))
    angle = np.angle(sum(ways))
    return (np.cos(angle), np.sin(angle)) if len(ways) > 0.3 * len(samples) else (0.0, 0.0)


def _regions(mask: np.ndarray) -> np.ndarray:
    return ndimage.label(mask, np.ones((3, 3)))[0][mask] - 1


def _relit(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The frame as float32, with the gain on each channel that suits most of its pixels."""
    ratios = np.sort(
        ((background[::5, ::5] + 8) / (frame[::5, ::5] + np.float32(8))).reshape(-1, 3), 0
    )
    gains = np.tile(ratios[len(ratios) // 2], frame.shape[1])  # NumPy is slow on rows of three
    return ((frame.reshape(len(frame), -1) + np.float32(8)) * gains - 8).reshape(frame.shape)


def _difference(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    apart = np.abs(image - other)
    return np.maximum(np.maximum(apart[..., 0], apart[..., 1]), apart[..., 2])


def _bins(colours: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.moveaxis(colours.clip(0, 255).astype(int) * LEVELS // 256, -1, 0))


def _counts(colours: np.ndarray) -> np.ndarray:
    """How many of the pixels (n, 3) have each colour, smoothed."""
    counts = np.zeros((LEVELS,) * 3)
    np.add.at(counts, _bins(colours), 1)
    return ndimage.gaussian_filter(counts, 1)


def _histogram(regions: Sequence[np.ndarray]) -> np.ndarray:
    return _counts(colours := np.concatenate(regions)) / len(colours)
