"""Following the robot and one object through a `Segmenter`'s pixels.

Places are complex numbers, column + i row from the image's centre, in radii of a typical object.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from mbrl.vision.objects.segmentation import Foreground, Segmenter

SMALLEST = 0.2  # of a typical object's area: any less is a speck, or mostly hidden
ALIKE = 45.0  # [grey levels] between colours that can't tell two objects apart


class Blob(NamedTuple):
    """An object, as one frame shows it.

    Attributes:
        place: its centroid.
        moments: (4,) the means of z², z³, z|z|² and |z|² over its pixels, z from the centroid.
        colour: (3,) its mean.
        outline: (n,) the places of its pixels [pixels].
        area: with nothing hidden [pixels].
        visible: whether enough of it shows to be sure of it.
    """

    place: complex
    moments: np.ndarray
    colour: np.ndarray
    outline: np.ndarray
    area: float
    visible: bool = True


class Detections:
    """One frame's robot and objects."""

    def __init__(self, segmenter: Segmenter, frame: np.ndarray) -> None:
        self._pixels: Foreground = segmenter.foreground(frame)
        self._area, self._radius = segmenter.area, segmenter.radius
        self._shape, self._reach = segmenter.threshold.shape, segmenter.reach
        self.unfamiliar = len(self._pixels.places) > 0.4 * segmenter.threshold.size

    @cached_property
    def robot(self) -> complex | None:
        """Its centroid, or the far end of an arm."""
        places, _, regions, robot, _ = self._pixels
        areas = np.bincount(regions, robot, 1)
        if areas.max() < 1:
            return None
        weights = robot * (areas > 0.3 * areas.max())[regions]
        along = (places * complex(*self._reach).conjugate()).real / self._radius
        weights = weights * np.exp(2 * np.minimum(along - along[weights > 0].max(), 0))
        return complex(weights @ places / weights.sum() / self._radius)

    def objects(self) -> list[Blob]:
        """All that don't touch each other."""
        return self._blobs(self._pixels.objects)

    def follow(self, last: Blob, others: Sequence[Blob] = ()) -> Blob | None:
        """The object that was `last`. If it touches one of the `others`, colour parts them.

        Its outline and colour are carried on, so what the robot hides of it still counts.
        """
        places, colours, _, robot, weights = self._pixels
        for other in others:
            across = other.colour - last.colour
            if np.linalg.norm(across) > ALIKE:
                weights = weights * ((colours - last.colour) @ across < across @ across / 2)
        blob = min(self._blobs(weights), key=lambda b: _unlikeness(b, last), default=None)
        outline = (blob or last).outline
        if (np.abs(places[robot > 0, None] - outline) < 1.5).any():
            blob = self._completed(last, blob, weights)
        return blob and blob._replace(colour=last.colour)

    def whole(self, part: Blob, like: Blob) -> Blob:
        """One of `objects`, with what the robot hides of it filled in from another frame's view."""
        outline = like.outline + np.round((part.place - like.place) * self._radius)
        moved = part._replace(outline=outline, area=like.area)
        return self.follow(moved, self.objects()) or part

    def row(self, blob: Blob | None) -> np.ndarray:
        """(6,): the robot's place, and an object's place and moments. What isn't seen is NaN."""
        robot = np.nan if self.robot is None else self.robot
        return np.array([robot, *([blob.place, *blob.moments] if blob else [np.nan] * 5)], complex)

    def _blobs(self, weights: np.ndarray) -> list[Blob]:
        places, colours, regions, _, _ = self._pixels
        areas, blobs = np.bincount(regions, weights), []
        for region in np.flatnonzero(areas >= SMALLEST * self._area):
            own = (regions == region) & (weights > 0)
            colour = weights[own] @ colours[own] / areas[region]
            blobs.append(self._blob(places[own], weights[own], colour))
        return blobs

    def _blob(self, places: np.ndarray, weights: np.ndarray, colour: np.ndarray) -> Blob:
        area = weights.sum()
        z = (places - (centre := weights @ places / area)) / self._radius
        moments = np.array([z * z, z * z * z, z * z * z.conj(), z * z.conj()]) @ weights / area
        return Blob(
            centre / self._radius, moments, colour, places[weights >= 0.5 * weights.max()], area
        )

    def _completed(self, last: Blob, seen: Blob | None, weights: np.ndarray) -> Blob | None:
        """Lays the last outline over what shows of the object, and as little background as it can.

        The part that then lies under the robot is added, until the object has its former area.
        """
        places, _, _, _, objects = self._pixels
        outline, evidence = last.outline, np.full(self._shape, -1.0)
        evidence[self._cells(places)] = weights - (objects > weights)  # 0 for what may hide it
        if seen and abs(seen.place - last.place) > 1.5:
            outline = outline + np.round((seen.place - last.place) * self._radius)
        steps = np.arange(-(reach := round(1.5 * self._radius)), reach + 1)
        shifts = (steps + 1j * steps[:, None]).ravel()
        under = evidence[self._cells(outline + shifts[:, None])]
        best = np.argmax(under.sum(1) - 0.3 * np.abs(shifts))
        outline, under = outline + shifts[best], under[best]
        if (under < 0).mean() > 0.3:
            return seen
        near = np.abs(places - outline.mean()) < np.abs(outline - outline.mean()).max() + 2
        hidden, shown = outline[under == 0], weights[near].sum()
        share = np.clip((last.area - shown) / max(len(hidden), 1), 0, 1)
        shares = np.r_[weights[near], np.full(len(hidden), share)]
        whole = self._blob(np.r_[places[near], hidden], shares, last.colour)
        outline = whole.outline if shown > 0.9 * last.area else outline
        return whole._replace(outline=outline, area=max(last.area, shown), visible=seen is not None)

    def _cells(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        height, width = self._shape
        rows, columns = places.imag + height / 2, places.real + width / 2
        return rows.astype(int).clip(0, height - 1), columns.astype(int).clip(0, width - 1)


def associate(these: Sequence[Blob], those: Sequence[Blob]) -> list[tuple[Blob, Blob]]:
    """Which of one frame's objects is which of another's, by colour and then by place."""
    costs = np.array([[_unlikeness(a, b) for b in those] for a in these])
    rows, columns = linear_sum_assignment(costs.reshape(len(these), len(those)))
    return [(these[i], those[j]) for i, j in zip(rows, columns, strict=True)]


def track(segmenter: Segmenter, film: np.ndarray) -> np.ndarray:
    """(T, 6): each frame's `Detections.row`, for the object that moves most."""
    sights = [Detections(segmenter, frame) for frame in film]
    views = [sight.objects() for sight in sights[::5]]
    areas = np.array([sum(blob.area for blob in view) for view in views])
    blobs = views[np.argmax(areas >= 0.85 * areas.max())]  # the first with little hidden
    tracks = []
    for last in blobs:
        rows = []
        for sight in sights:
            blob = None if sight.unfamiliar else sight.follow(last, blobs)
            rows.append(sight.row(blob))
            last = blob or last
        tracks.append(np.array(rows))
    nothing = np.array([sight.row(None) for sight in sights])
    return max(tracks, key=lambda t: np.nansum(np.abs(np.diff(t[:, 1])) ** 2), default=nothing)


def _unlikeness(blob: Blob, other: Blob) -> float:
    tint = np.linalg.norm(blob.colour - other.colour) / ALIKE
    return float(tint**2 + 0.2 * abs(blob.place - other.place))
