"""Hand-eye calibration with no pattern, from how a still table moves in the images.

Patches are tracked, and the camera is fitted so that the known motion of the hand explains their
displacements. Each patch lies near the table's plane: its unknown height only loosens the fit along
its line of parallax.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher
from mbrl.vision.matching.robust import with_noise
from mbrl.vision.pose.camera import HandCamera
from mbrl.vision.pose.hand import Odometry

POINTS = 1500  # displacements that are fitted
MODEL_ERROR = 0.3  # by which a patch of the table may well miss the model [pixels]
RELIEF = 0.01  # the typical height of a patch over the table [m]
LEAST = {"sideways": 0.03, "down": 0.03, "yaw": 0.2}  # motion that fixes the camera [m, m, rad]
# Weak priors on: log focal length, position, rotation, distortion, delay, log height.
PRIOR_MEAN = np.array([0, 0, 0, -0.05, 0, 0, 0, 0, 0, np.log(0.4)])
PRIOR_SD = np.array([0.5, 0.2, 0.2, 0.05, 3, 3, 30, 0.05, 0.2, 1])


class Correspondences(NamedTuple):
    """n patches, each at `before` in one frame and at `after` in a later one [image heights].

    Attributes:
        times: (n, 2) the numbers of those frames.
        information: (n, 2, 2) the inverse covariance of `after`.
    """

    times: np.ndarray
    before: Array
    after: Array
    information: Array


def attached(frames: Sequence[np.ndarray], poses: Array) -> np.ndarray:
    """(height, width) bool: what stays put as the hand moves: its fingers, and what they hold.

    The frames are sampled evenly along the hand's poses (T, 4, 4), so that pauses don't count.
    """
    moves = np.linalg.norm(np.diff(poses[:, :3] * [0.1, 0.1, 0.1, 1], axis=0), axis=(1, 2))
    travel = np.r_[0, moves.cumsum()]
    chosen = np.searchsorted(travel, np.linspace(0, travel[-1], 16))
    stack, steady = np.array([frames[i] for i in chosen]), np.zeros(frames[0].shape[:2], bool)
    for colour in np.moveaxis(stack, 3, 0):
        slopes = np.array(np.gradient(colour.astype(np.float32), axis=(1, 2)))  # [levels/pixel]
        usual = slopes.mean(1, keepdims=True)
        along = (slopes * usual).sum(0) / (np.hypot(*usual) + 1e-9)
        steady |= (along <= 4).sum(0) <= 2  # an edge in all frames but two
    edges = scipy.ndimage.binary_dilation(steady, iterations=2)
    pieces, _ = scipy.ndimage.label(edges)
    edges &= (np.bincount(pieces.ravel()) > len(edges) / 3)[pieces]  # specks are chance
    regions, _ = scipy.ndimage.label(~edges)  # the scene is the largest that they leave
    return regions != np.bincount(regions.ravel(), ~edges.ravel()).argmax()


def calibrate(
    frames: Sequence[np.ndarray], path: Odometry, dt: float, camera: HandCamera | None = None
) -> tuple[HandCamera, float]:
    """The camera, and the table's z [m]. Of a given camera, only the latter is fitted.

    Args:
        frames: (height, width, 3) uint8, about 128 pixels a side, one for each pose of the path.
            In them only the hand moves, by at most 8 pixels from one to the next.
    """
    poses = np.array(path.poses[: len(frames)])
    if camera is None:
        _check_motion(poses)
    tracks = _track(frames, 1.0 - attached(frames, poses))
    few = Correspondences(*(part[:: len(tracks.times) // 200 + 1] for part in tracks))

    def model(x: Array) -> tuple[HandCamera, float]:
        fitted = camera or HandCamera(np.exp(x[0]), x[1:4], x[4:7], x[7], x[8])
        return fitted, fitted.position[2] + np.exp(x[-1])

    def fit(start: Array, used: Correspondences, evaluations: int) -> tuple[float, Array]:
        def residuals(x: Array) -> Array:
            priors = (x - PRIOR_MEAN[-len(x) :]) / PRIOR_SD[-len(x) :]
            return np.r_[_residuals(*model(x), used, path, dt).ravel(), priors]

        scale = PRIOR_SD[-len(start) :].clip(max=0.5)
        found = least_squares(residuals, start, loss="soft_l1", x_scale=scale, max_nfev=evaluations)
        return found.cost, found.x

    # The camera may be turned any way about the hand's z axis.
    starts = [PRIOR_MEAN + np.eye(10)[6] * turn for turn in np.arange(-1, 3) * np.pi / 2]
    rough = [fit(start, few, 8) for start in ([PRIOR_MEAN[-1:]] if camera else starts)]
    fitted, table = model(fit(min(rough, key=lambda found: found[0])[1], tracks, 20)[1])
    if np.median(np.linalg.norm(_residuals(fitted, table, tracks, path, dt), axis=1)) > 3:
        raise InputError(
            "The images don't move as the actions say. Check `dt`, that the velocities are in "
            "m/s and rad/s in the hand's own frame, and that its z axis starts straight down."
        )
    return fitted, float(table)


def _check_motion(poses: Array) -> None:
    yaws = np.unwrap(Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()[:, 2])
    x, y, z = np.ptp(poses[:, :3, 3], axis=0)
    moved = {"sideways": np.hypot(x, y), "down": z, "yaw": np.ptp(yaws)}
    if lacking := [name for name in LEAST if moved[name] < LEAST[name]]:
        raise InputError(
            f"The hand moves too little ({', '.join(lacking)}) to show how its camera is mounted. "
            "Begin the recording with a wave, of 5 cm each way and a turn of 30°, or give `camera`."
        )


def _track(frames: Sequence[np.ndarray], free: Array) -> Correspondences:
    """Follow the patches of one frame until half of them are lost, and then take new ones."""
    height = len(frames[0])
    middle, rows = (np.array(frames[0].shape[1::-1]) - 1) / 2, []
    first, matcher = 0, Matcher(frames[0], Features("pixels"), free)
    warp = step = np.eye(3)
    for time in range(1, len(frames)):
        guesses = (matcher.refine(frames[time], guess) for guess in (step @ warp, warp))
        found = next((matches for matches in guesses if matches.support > 0.3), None)
        if found is not None:
            step, warp = found.warp @ np.linalg.inv(warp), found.warp
            good = np.trace(found.information, axis1=1, axis2=2) > 1
            pixels = [(part[good] - middle) / height for part in (found.points, found.seen)]
            information = with_noise(found.information[good], MODEL_ERROR) * height**2
            rows.append((np.tile([first, time], (good.sum(), 1)), *pixels, information))
        if found is None or found.support < 0.5:
            first, matcher, warp = time, Matcher(frames[time], matcher.features, free), np.eye(3)
    if (count := sum(len(row[0]) for row in rows)) < 100:
        raise InputError(
            "Too little can be followed from image to image. Move the hand more slowly, or put "
            "a few things on the table."
        )
    chosen = np.random.default_rng(0).permutation(count)[:POINTS]
    return Correspondences(*(np.concatenate(part)[chosen] for part in zip(*rows, strict=True)))


def _residuals(
    camera: HandCamera, table: float, tracks: Correspondences, path: Odometry, dt: float
) -> Array:
    """(n, 2) in standard deviations."""
    first, then = path.at(tracks.times.T - camera.delay / dt)
    low, high = (
        camera.project(camera.on_plane(tracks.before, first, level), then)
        for level in (table, table - RELIEF)
    )
    root = np.linalg.cholesky(tracks.information + 1e-3 * np.eye(2))
    error, parallax = (np.einsum("ni,nij->nj", v, root) for v in (tracks.after - low, high - low))
    # (I + ppᵀ)^(-1/2) whitens the error, with the parallax p as one more source of it.
    length = np.sqrt(1 + np.vecdot(parallax, parallax))
    return error - parallax * (np.vecdot(parallax, error) / (length * (length + 1)))[:, None]
