"""How actions move the points of an image: an interaction matrix that is learned, not calibrated.

An effort u moves the point at p by

    Δp = L(p) u + α E(p) T u

L is a cubic in p, which holds any lens and mounting, and the scene's mean depth. The second term is
parallax: T u is the epipole, E(p) = [I, −p], and α is the point's excess of inverse depth.
It is small, but so is the difference between a step aside and a turn.

References: Chaumette and Hutchinson, "Visual Servo Control, Part I", 2006; Irani and Anandan,
"Parallax Geometry of Pairs of Points for 3D Scene Analysis", ECCV 1996.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.dynamics.latency import delayed, response_of_motions
from mbrl.vision.dynamics.tracks import TRACKS, Tracks
from mbrl.vision.matching.robust import matrix_root
from mbrl.vision.matching.warps import RADIUS
from mbrl.vision.pyramid import Pyramid

POWERS = np.array([(i, n - i) for n in range(4) for i in range(n + 1)])  # of x and y
PRIOR_SDS = np.array([10, 10, 1, 0.1])  # of a term of each degree, in a typical step [pixels]
MOST_STEPS = 2000  # the latest, to which the model is fitted
GAIN_SD = 0.03  # of an entry of `gains`, for a typical step
FAINT = 0.01  # a motion with less than this share of an axis's squared effect is taken as commanded


@dataclass(frozen=True, eq=False)
class Flow(Saveable, kind="Flow"):
    """The model, for frames of one size.

    Attributes:
        middle: (2,) of a frame [pixels].
        terms: (2, 10, m) the coefficients of L [pixels].
        epipoles: (3, m) T, scaled so that α has variance 1 in the scenes learned from.
        gains: (m, m) by what share each action's effect changes, for an effort of each. They show
            which actions change the distance to the scene.
    """

    middle: Array
    terms: Array
    epipoles: Array
    gains: Array

    @classmethod
    def fit(cls, episodes: Sequence[Tracks], response: Array, middle: Array) -> Self:
        """Fit to the tracks of a camera with this impulse response."""
        shown = [delayed(e.efforts, response) for e in episodes]
        efforts, travelled = np.vstack(shown), np.vstack([u.cumsum(axis=0) - u / 2 for u in shown])
        firsts = list(zip(np.cumsum([0, *map(len, shown)]), episodes, strict=False))
        steps = np.concatenate([e.steps + first for first, e in firsts])
        numbers = np.concatenate([e.numbers + first * TRACKS for first, e in firsts])
        places, moves, information = (
            np.concatenate([getattr(e, name) for e in episodes], dtype=float)
            for name in ("places", "moves", "information")
        )
        typical = np.sqrt(np.mean(efforts**2, axis=0)) + 1e-9
        points, u = (places - middle) / RADIUS, efforts[steps] / typical

        terms, root = _fit_terms(points, moves, matrix_root(information), u)
        design = root @ np.moveaxis(_monomials(points) @ terms, 0, 1)
        residuals = np.vecdot(root, moves[:, None]) - np.vecdot(design, u[:, None])
        gains = _fit_gains(design * u[:, None], residuals, travelled[steps] / typical)
        residuals = _without_effort_errors(steps, design, residuals)
        epipoles = _fit_epipoles(numbers, root @ _radial(points), residuals, u)
        return cls(middle, terms / typical, epipoles / typical, gains / typical)

    def interaction(self, points: Array) -> Array:
        """L (n, 2, m) at points (n, 2)."""
        return np.moveaxis(_monomials((points - self.middle) / RADIUS) @ self.terms, 0, 1)

    def parallax(self, points: Array) -> Array:
        """E T (n, 2, m) at points (n, 2)."""
        return self.epipoles[:2] - ((points - self.middle) / RADIUS)[..., None] * self.epipoles[2]


class FlowDynamics(CameraDynamics, kind="FlowDynamics"):
    """How each action moves the points of the image, and with them any feature map."""

    flow: Flow

    def forget(self) -> None:
        super().forget()
        self._tracks: list[Tracks] = []

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin._pyramid, twin._tracks = self.pyramid, []
        return twin

    def state(self) -> dict[str, Any]:
        state = self._state()
        state["learned"] |= {"flow": self.flow, "_tracks": self._tracks} if self._pyramid else {}
        return state

    def _standardise(self, frames: Sequence[np.ndarray]) -> Pyramid:
        return Pyramid.fit(self.features, frames, levels=1, colour=True)

    def _learn(self, pyramid: Pyramid, clips: list[list[np.ndarray]], efforts: list[Array]) -> None:
        new = [Tracks.follow(*pair, self.features) for pair in zip(clips, efforts, strict=True)]
        tracks = self._tracks + [episode for episode in new if len(episode.steps)]
        if not tracks:
            raise InputError(
                "Nothing can be followed from one frame to the next. Give the camera a sharp "
                "view of something with corners, and move it in small steps."
            )
        while sum(len(episode.efforts) for episode in tracks[1:]) > MOST_STEPS:
            tracks = tracks[1:]
        response = response_of_motions([e.motions for e in tracks], [e.efforts for e in tracks])
        self.flow = Flow.fit(tracks, response, (np.array(clips[0][0].shape[1::-1]) - 1) / 2)
        self._tracks, self.response = tracks, response


def _fit_terms(points: Array, moved: Array, root: Array, u: Array) -> tuple[Array, Array]:
    """L's coefficients, and `root` (n, 2, 2) rescaled to whiten the residuals, outliers too."""
    inputs = (_monomials(points)[:, :, None] * u[:, None]).reshape(len(u), -1)
    ridge = np.diag(np.tile(PRIOR_SDS[POWERS.sum(1)].repeat(u.shape[1]) ** -2.0, 2))
    weights, information = np.ones(len(u)), root @ root
    for _ in range(3):
        weighted = information * weights[:, None, None] / TRACKS  # a clip's errors go together
        xx, xy, yy = ((inputs.T * weighted[:, i, j]) @ inputs for i, j in [(0, 0), (0, 1), (1, 1)])
        right = np.einsum("nij,nj->in", weighted, moved) @ inputs
        normal = np.block([[xx, xy], [xy, yy]]) + ridge
        terms = np.linalg.solve(normal, right.ravel()).reshape(2, -1)
        residuals = np.einsum("nij,nj->ni", root, moved - inputs @ terms.T)
        squares = np.square(residuals).sum(1)
        weights = 1 / (1 + squares / (9 * np.median(squares) + 1))  # Cauchy's
    scale = np.sqrt(weights / max(np.mean(weights * squares) / 2, 1e-3))
    return terms.reshape(2, len(POWERS), -1), root * scale[:, None, None]


def _fit_gains(effects: Array, residuals: Array, travelled: Array) -> Array:
    """G (m, m) in residuals (n, 2) ≈ effects (n, 2, m) G travelled (n, m)."""
    size = travelled.shape[1]
    rows = (effects[..., None] * travelled[:, None, None]).reshape(-1, size**2)
    ridge = TRACKS * GAIN_SD**-2 * np.eye(size**2)
    gains: Any = np.linalg.solve(rows.T @ rows + ridge, rows.T @ residuals.ravel())
    return gains.reshape(size, size)


def _without_effort_errors(steps: np.ndarray, design: Array, residuals: Array) -> Array:
    """Residuals (n, 2), less what each step's error of effort explains by design (n, 2, m)."""
    size, (by_step, rows) = design.shape[2], _groups(steps)
    grams = (by_step @ (design.mT @ design).reshape(len(steps), -1)).reshape(-1, size, size)
    ridge = FAINT * np.trace(grams, axis1=1, axis2=2)[:, None, None] / size + 1e-9
    rights = by_step @ np.einsum("nij,ni->nj", design, residuals)
    errors = np.linalg.solve(grams + ridge * np.eye(size), rights[..., None])
    return residuals - (design @ errors[rows])[..., 0]


def _fit_epipoles(tracks: np.ndarray, rows: Array, residuals: Array, u: Array) -> Array:
    """T (3, m) in residuals (n, 2) ≈ α rows (n, 2, 3) T u, with an α for each track.

    It is a factor analysis with one factor, fitted by expectation–maximisation.
    """
    by_track, _ = _groups(tracks)
    projected = np.einsum("nij,ni->nj", rows, residuals)
    rights = by_track @ (projected[:, :, None] * u[:, None]).reshape(len(u), -1)
    squares = (rows.mT @ rows).reshape(-1, 9)
    pairs = (u[:, :, None] * u[:, None]).reshape(len(u), -1)
    grams = np.stack([by_track @ (column[:, None] * pairs) for column in squares.T], axis=1)
    size = rights.shape[1]
    grams = grams.reshape(-1, 3, 3, size // 3, size // 3).swapaxes(2, 3).reshape(-1, size, size)
    epipoles = 0.3 * np.linalg.eigh(rights.T @ rights)[1][:, -1]
    for _ in range(30):
        variances = 1 / (1 + grams @ epipoles @ epipoles)
        inverse_depths = variances * (rights @ epipoles)
        moments = inverse_depths**2 + variances
        epipoles = np.linalg.solve(
            np.tensordot(moments, grams, 1) + np.eye(size), inverse_depths @ rights
        )
        epipoles *= np.sqrt(moments.mean())
    return epipoles.reshape(3, -1)


def _groups(labels: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """A matrix that sums the rows that have the same label, and each row's group."""
    groups = np.unique(labels, return_inverse=True)[1]
    return scipy.sparse.csr_array((np.ones(len(labels)), (groups, np.arange(len(labels))))), groups


def _monomials(points: Array) -> Array:
    squares = points * points
    x, y = np.array([np.ones(points.shape), points, squares, squares * points]).transpose(2, 0, 1)
    return (x[POWERS[:, 0]] * y[POWERS[:, 1]]).T


def _radial(points: Array) -> Array:
    """E (n, 2, 3)."""
    return np.dstack([np.broadcast_to(np.eye(2), (len(points), 2, 2)), -points])
