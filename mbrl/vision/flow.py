"""How actions move the points of an image: an interaction matrix that is learned, not calibrated.

An effort u moves the point at p by

    Δp = L(p) u + α E(p) T u

L is a cubic in p, which holds any lens and mounting, and the scene's mean depth. The second term is
parallax: T u is the epipole, E(p) = [I, −p], and α says how much nearer than usual the point is.
It is small, but so is the difference between a step aside and a turn.

References: Chaumette and Hutchinson, "Visual Servo Control, Part I", 2006; Irani and Anandan,
"Parallax Geometry of Pairs of Points for 3D Scene Analysis", ECCV 1996.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft
import scipy.sparse

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher
from mbrl.vision.robust import matrix_root, widened
from mbrl.vision.warps import RADIUS, similarity

POWERS = np.array([(i, n - i) for n in range(4) for i in range(n + 1)])  # of x and y
SPREADS = np.array([10, 10, 1, 0.1])  # of a term of each degree, in a typical step [pixels]
GAIN_SPREAD = 0.03  # of an entry of `gains`, for a typical step
SLACK = 0.3  # the error of a step's flow that no model removes [pixels]
CLIP = 10  # [steps] through which one frame's patches are followed
TRACKS = 40  # that are kept of each clip
MOST_SAMPLES = 60_000


@dataclass(frozen=True, eq=False)
class Flow(Saveable, kind="Flow"):
    """The model, for frames of one size.

    Attributes:
        middle: (2,) of a frame [pixels].
        terms: (2, 10, m) the coefficients of L [pixels].
        epipoles: (3, m) T, scaled so that α has variance 1 in the scenes learned from.
        gains: (m, m) by what share each action's effect changes, for an effort of each. They show
            which actions change the distance to the scene.
        samples: a row for each step of a patch: its track's number, p, Δp, its information, u,
            and the episode's efforts so far.
    """

    middle: Array
    terms: Array
    epipoles: Array
    gains: Array
    samples: np.ndarray | None = None

    def interaction(self, points: Array) -> Array:
        """L (n, 2, m) at points (n, 2)."""
        return np.moveaxis(_monomials((points - self.middle) / RADIUS) @ self.terms, 0, 1)

    def parallax(self, points: Array) -> Array:
        """E T (n, 2, m) at points (n, 2)."""
        return _radial((points - self.middle) / RADIUS) @ self.epipoles

    def frozen(self) -> Self:
        """A light copy, without what it was learned from."""
        return dataclasses.replace(self, samples=None)


def learn_flow(
    episodes: Sequence[Sequence[np.ndarray]],
    efforts: Sequence[Array],
    features: Features,
    earlier: Flow | None = None,
) -> Flow | None:
    """Fit to episodes' frames, the efforts (T, m) that show in them, and an `earlier` fit's data.

    If nothing in the frames can be followed, the result is `earlier`.
    """
    parts = [] if earlier is None or earlier.samples is None else [earlier.samples]
    first = int(parts[0][:, 0].max()) + 1 if parts else 0
    for frames, shown in zip(episodes, efforts, strict=True):
        inputs = np.c_[shown, shown.cumsum(axis=0) - shown / 2]
        for start in range(0, len(shown), CLIP):
            parts += _follow(frames[start : start + CLIP + 1], inputs[start:], features, first)
            first += TRACKS
    if sum(map(len, parts)) < TRACKS:
        return earlier
    samples = np.vstack(parts, dtype=np.float32)[-MOST_SAMPLES:]
    middle = (np.array(episodes[0][0].shape[1::-1]) - 1) / 2
    tracks, points, moved, information, rest = np.split(samples.astype(float), [1, 3, 5, 9], axis=1)
    u, travelled = np.split(rest, 2, axis=1)
    points, root = (points - middle) / RADIUS, matrix_root(information.reshape(-1, 2, 2))
    typical = np.sqrt(np.mean(u**2, axis=0)) + 1e-9
    u, travelled = u / typical, travelled / typical
    terms, root = _fit_terms(points, moved, root, u)
    effects = root @ np.moveaxis(_monomials(points) @ terms, 0, 1) * u[:, None]
    residuals = np.vecdot(root, moved[:, None]) - effects.sum(axis=2)
    epipoles = _fit_epipoles(tracks[:, 0], root @ _radial(points), residuals, u)
    gains = _fit_gains(effects, residuals, travelled)
    return Flow(middle, terms / typical, epipoles / typical, gains / typical, samples)


def _follow(
    frames: Sequence[np.ndarray], inputs: Array, features: Features, first: int
) -> Iterator[Array]:
    """The samples of each step, for some patches of the first frame, numbered from `first`."""
    matcher = Matcher(frames[0], features)
    count = min(TRACKS, len(matcher.points))
    chosen = np.linspace(0, len(matcher.points) - 1, count).astype(int)
    warp, before, known = np.eye(3), matcher.points[chosen], np.ones(count, bool)
    for previous, frame, effort in zip(frames, frames[1:], inputs, strict=False):
        guess = similarity((0, 0), shift=_shift(previous, frame)) @ warp
        if not (matches := matcher.match(frame, guess)).found:
            return
        seen, information = matches.seen[chosen], widened(matches.information[chosen], SLACK)
        row = (
            first + np.arange(count),
            (before + seen) / 2,
            seen - before,
            information.reshape(-1, 4),
        )
        matched = information.any(axis=(1, 2))
        yield np.column_stack([*row, np.tile(effort, (count, 1))])[known & matched]
        warp, before, known = matches.warp, seen, matched


def _shift(before: np.ndarray, after: np.ndarray) -> Array:
    """The shift (2,) between two frames, to a few pixels, by cross-correlation."""
    a, b = (scipy.fft.rfft2(f[::2, ::2].sum(2, dtype=np.float32)) for f in (before, after))
    product = a.conj() * b
    peaks = scipy.fft.fftshift(scipy.fft.irfft2(product / np.sqrt(abs(product) + 1e-9)))
    return 2.0 * (np.unravel_index(peaks.argmax(), peaks.shape) - np.array(peaks.shape) // 2)[::-1]


def _fit_terms(points: Array, moved: Array, root: Array, u: Array) -> tuple[Array, Array]:
    """L's coefficients, and `root` (n, 2, 2) rescaled to whiten the residuals, outliers too."""
    inputs = (_monomials(points)[:, :, None] * u[:, None]).reshape(len(u), -1)
    ridge = np.diag(np.tile(SPREADS[POWERS.sum(1)].repeat(u.shape[1]) ** -2.0, 2))
    weights, information = np.ones(len(u)), root @ root
    for _ in range(3):
        weighted = information * weights[:, None, None] / TRACKS  # a clip's errors go together
        xx, xy, yy = ((inputs.T * weighted[:, i, j]) @ inputs for i, j in [(0, 0), (0, 1), (1, 1)])
        right = np.einsum("nij,nj->in", weighted, moved) @ inputs
        terms = np.linalg.solve(np.block([[xx, xy], [xy, yy]]) + ridge, right.ravel()).reshape(
            2, -1
        )
        residuals = np.einsum("nij,nj->ni", root, moved - inputs @ terms.T)
        squares = np.square(residuals).sum(1)
        weights = 1 / (1 + squares / (9 * np.median(squares) + 1))  # Cauchy's
    scale = np.sqrt(weights / max(np.mean(weights * squares) / 2, 1e-3))
    return terms.reshape(2, len(POWERS), -1), root * scale[:, None, None]


def _fit_gains(effects: Array, residuals: Array, travelled: Array) -> Array:
    """G (m, m) in residuals (n, 2) ≈ effects (n, 2, m) G travelled (n, m)."""
    size = travelled.shape[1]
    rows = (effects[..., None] * travelled[:, None, None]).reshape(-1, size**2)
    ridge = TRACKS * GAIN_SPREAD**-2 * np.eye(size**2)
    return np.linalg.solve(rows.T @ rows + ridge, rows.T @ residuals.ravel()).reshape(size, size)


def _fit_epipoles(tracks: Array, rows: Array, residuals: Array, u: Array) -> Array:
    """T (3, m) in residuals (n, 2) ≈ α rows (n, 2, 3) T u, with an α for each track.

    It is a factor analysis with one factor, fitted by expectation–maximisation.
    """
    numbers = np.unique(tracks, return_inverse=True)[1]
    by_track = scipy.sparse.csr_array((np.ones(len(u)), (numbers, np.arange(len(u)))))
    pulled = np.einsum("nij,ni->nj", rows, residuals)
    pulls = by_track @ (pulled[:, :, None] * u[:, None]).reshape(len(u), -1)
    squares, pairs = (
        (rows.mT @ rows).reshape(-1, 9),
        (u[:, :, None] * u[:, None]).reshape(len(u), -1),
    )
    grams = np.stack([by_track @ (column[:, None] * pairs) for column in squares.T], axis=1)
    size = pulls.shape[1]
    grams = grams.reshape(-1, 3, 3, size // 3, size // 3).swapaxes(2, 3).reshape(-1, size, size)
    epipoles = SLACK * np.linalg.eigh(pulls.T @ pulls)[1][:, -1]
    for _ in range(30):
        variances = 1 / (1 + grams @ epipoles @ epipoles)
        nearness = variances * (pulls @ epipoles)
        moments = nearness**2 + variances
        epipoles = np.linalg.solve(np.tensordot(moments, grams, 1) + np.eye(size), nearness @ pulls)
        epipoles *= np.sqrt(moments.mean())
    return epipoles.reshape(3, -1)


def _monomials(points: Array) -> Array:
    x, y = (np.vander(axis, 4, increasing=True) for axis in points.T)
    return x[:, POWERS[:, 0]] * y[:, POWERS[:, 1]]


def _radial(points: Array) -> Array:
    """E (n, 2, 3)."""
    return np.dstack([np.broadcast_to(np.eye(2), (len(points), 2, 2)), -points])
