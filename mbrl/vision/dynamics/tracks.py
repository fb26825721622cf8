"""Following patches through an episode's frames, as data for the flow model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher
from mbrl.vision.matching.robust import with_noise
from mbrl.vision.matching.warps import translation, warped

MODEL_ERROR = 0.3  # the error of a step's flow that no model removes [pixels]
CLIP = 10  # [steps] through which one frame's patches are followed
TRACKS = 40  # that are kept of each clip


@dataclass(frozen=True, eq=False)
class Tracks(Saveable, kind="Tracks"):
    """An episode's n steps of patches [pixels].

    Attributes:
        efforts: (T, m) as they were sent.
        motions: (T, 8) of four points of the image in each step; NaN where it wasn't followed.
        steps, numbers: (n,) in which step it was, and which patch.
        places, moves: (n, 2) halfway through the step, and during it.
        information: (n, 2, 2) of the moves.
    """

    efforts: Array
    motions: Array
    steps: np.ndarray
    numbers: np.ndarray
    places: Array
    moves: Array
    information: Array

    @classmethod
    def follow(cls, frames: Sequence[np.ndarray], efforts: Array, features: Features) -> Self:
        """Through T + 1 frames. A clip ends where its patches are lost, as in a blank frame."""
        motions, rows = np.full((len(efforts), 8), np.nan), [np.zeros((0, 10))]
        for start in range(0, len(efforts), CLIP):
            clip = _follow(frames[start : start + CLIP + 1], features)
            for step, (motion, table) in enumerate(clip, start):
                motions[step], table[:, 0] = motion, table[:, 0] + start * TRACKS
                rows.append(np.c_[np.full(len(table), step), table])
        table = np.vstack(rows, dtype=np.float32)
        steps, numbers = table[:, :2].T.astype(int)
        parts = table[:, 2:4], table[:, 4:6], table[:, 6:].reshape(-1, 2, 2)
        return cls(efforts, motions, steps, numbers, *parts)


def _follow(frames: Sequence[np.ndarray], features: Features) -> Iterator[tuple[Array, Array]]:
    """For each step: the motion, and each patch's number, place, move and information (k, 9)."""
    matcher = Matcher(frames[0], features)
    count = min(TRACKS, len(matcher.points))
    chosen = np.linspace(0, len(matcher.points) - 1, count).astype(int)
    corners = np.array([[1, 1], [1, 3], [3, 1], [3, 3]]) * frames[0].shape[1::-1] / 4
    warp, before, known = np.eye(3), matcher.points[chosen], np.ones(count, bool)
    for previous, frame in itertools.pairwise(frames):
        guess = translation(_shift(previous, frame)) @ warp
        if not (matches := matcher.match(frame, guess)).found:
            return
        seen, information = (
            matches.seen[chosen],
            with_noise(matches.information[chosen], MODEL_ERROR),
        )
        matched = information[:, 0, 0] + information[:, 1, 1] > 0
        table = np.c_[
            np.arange(count), (before + seen) / 2, seen - before, information.reshape(-1, 4)
        ]
        motion = warped(matches.warp @ np.linalg.inv(warp), corners) - corners
        yield motion.ravel(), table[known & matched]
        warp, before, known = matches.warp, seen, matched


def _shift(before: np.ndarray, after: np.ndarray) -> Array:
    """The shift (2,) between two frames, to a few pixels, by partly whitened phase correlation."""
    a, b = (scipy.fft.rfft2(f[::2, ::2].sum(2, dtype=np.float32)) for f in (before, after))
    product = a.conj() * b
    peaks = scipy.fft.fftshift(scipy.fft.irfft2(product / np.sqrt(abs(product) + 1e-9)))
    return 2.0 * (np.unravel_index(peaks.argmax(), peaks.shape) - np.array(peaks.shape) // 2)[::-1]
