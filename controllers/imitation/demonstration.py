"""What one recording teaches: the camera, the object, keyframes of the approach, and the motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from controllers.imitation.hand import Hand
from mbrl.core.errors import Array, InputError, as_array, as_positive
from mbrl.core.storage import Saveable
from mbrl.system.actuators import Limits
from mbrl.system.episode import Episode
from mbrl.vision.frames import as_frame, is_blank
from mbrl.vision.hand_camera import HandCamera, Path
from mbrl.vision.hand_eye import attached, calibrate
from mbrl.vision.pose import SIDE, PoseNetwork

RADIUS = 19  # of the object in a goal [pixels]
TALL = 0.3  # the object's height, as a share of its size, for want of a measurement
CLEAR = 0.75  # how far above the contact the last keyframe must be, in the same unit
SPACING = 0.2  # between keyframes, as a share of the camera's height
ALIKE = 0.8  # the least match between a keyframe and the highest
SHARPEST = 256  # frames are reduced by whole factors, down to this many pixels a side
TRACKED = 128  # the height of the frames that calibrate the camera [pixels]


@dataclass(eq=False)
class Keyframe(Saveable, kind="Keyframe"):
    """A view on the way to the object. Places are in the frame that the hand started in.

    Attributes:
        step: its number in the recording.
        frame: (height, width, 3) uint8.
        hand: (4, 4) the hand's pose.
        centre: (3,) the middle of the object's top [m].
        pitch: the length of a pixel of the pose network's goal [m].
    """

    step: int
    frame: np.ndarray
    hand: Array
    centre: Array
    pitch: float

    def goal(self, camera: HandCamera, zoom: int = 1) -> np.ndarray:
        """The object from above, 64 · zoom pixels a side."""
        return camera.from_above(
            self.frame, self.hand, self.centre, 0, self.pitch / zoom, SIDE * zoom
        )

    def outline(self, camera: HandCamera, network: PoseNetwork) -> Array:
        """Points (n, 3) all over the object, as the network marks it."""
        mask = network.template(self.goal(camera)).mask
        pixels = np.argwhere(mask >= min(0.4, 0.9 * mask.max()))[:, ::-1] - (SIDE - 1) / 2
        return self.centre + np.pad(self.pitch * pixels, [(0, 0), (0, 1)])


@dataclass(eq=False)
class Demonstration(Saveable, kind="Demonstration"):
    """A recording, understood. Make one with `Demonstration.read`.

    Attributes:
        keyframes: from the highest to the last, after which the motion is replayed.
        actions: (T, m), all that were recorded.
        height: the hand's over the table, at the start [m].
    """

    hand: Hand
    camera: HandCamera
    network: PoseNetwork
    keyframes: list[Keyframe]
    actions: Array
    height: float

    @classmethod
    def read(
        cls,
        episode: Episode,
        network: PoseNetwork,
        actions: Limits | Sequence[str],
        dt: float,
        *,
        size: float = 0.08,
        target: Sequence[float] | None = None,
        camera: HandCamera | None = None,
        height: float | None = None,
    ) -> Self:
        """Calibrate the camera, find the object, and choose the keyframes.

        Args:
            episode: with observations {"image": ...}. The hand starts with its z axis straight
                down, high over a table on which nothing moves until the hand has descended.
            actions: their names in order. x, y, z and yaw are velocities in the hand's frame
                [m/s, rad/s], as are roll and pitch if they are there. Any others, such as a
                gripper's, are only replayed. A dict gives each one's limits too. Otherwise they
                are the recording's top speeds.
            dt: the length of a step [s].
            size: about how long the object is, within a factor of 1.5 [m].
            target: where the object is in the first image: (x, y) from its top left corner, as
                shares of its sides. By default it is what the hand descends on.
            camera: that of another demonstration, so that this one needn't show its mount.
            height: the hand's over the table, at the start [m]. With this and `camera`, nothing
                is calibrated.
        """
        frames, size = _read_frames(episode), as_positive("size", size)
        hand = Hand.of(episode.actions, actions, dt)
        if not isinstance(network, PoseNetwork):
            raise InputError("`network` must be a PoseNetwork: load what `mbrl imagine` saved.")
        path = Path(hand.steps(episode.actions))
        depths = np.array(path.poses)[:, 2, 3]
        contact = _first_contact(depths, CLEAR * size)
        last = np.flatnonzero(depths[:contact] <= depths[contact] - CLEAR * size)[-1]
        frames = frames[: last + 1]
        if camera is None or height is None:
            camera, fitted = calibrate([_tracked(frame) for frame in frames], path, dt, camera)
        height = as_positive("height", fitted if height is None else height)
        poses = path.at(np.arange(len(frames)) - camera.delay / dt)

        centre = np.r_[path.poses[contact][:2, 3], height - TALL * size]
        if target is not None:
            aspect = [frames[0].shape[1] / frames[0].shape[0], 1]
            if (abs(offset := as_array("target", target, (2,)) - 0.5) > 0.5).any():
                raise InputError(f"target must be shares of the image, from 0 to 1, not {target}.")
            centre = camera.on_plane(offset * aspect, poses[0], centre[2])
        keyframes = _keyframes(frames, poses, camera, network, centre, size)
        return cls(hand, camera, network, keyframes, episode.actions, height)

    @property
    def replay(self) -> Array:
        """The actions (T, m) that follow the last keyframe, less the camera's delay."""
        start, part = divmod(max(self.keyframes[-1].step - self.camera.delay / self.hand.dt, 0), 1)
        actions = self.actions[int(start) :].copy()
        actions[0, self.hand.moves] *= 1 - part
        return actions

    def mask(self, key: Keyframe) -> np.ndarray:
        """(height, width) bool: what is taken for the object, in a keyframe's own image."""
        shape, points = key.frame.shape[:2], key.outline(self.camera, self.network)
        pixels = np.indices(shape[::-1]).T + 0.5 - np.divide(shape[::-1], 2)
        places = self.camera.on_plane(pixels / shape[0], key.hand, key.centre[2])
        return KDTree(points).query(places, distance_upper_bound=key.pitch)[0] < np.inf

    def __str__(self) -> str:
        camera, axis = self.camera, self.camera.mount[:3, 2]
        x, y = 100 * camera.position[:2]
        return (
            f"Camera: {np.degrees(2 * np.arctan(0.5 / camera.focal)):.0f}° from top to bottom, at "
            f"x = {x:.1f} cm and y = {y:.1f} cm on the hand, {np.degrees(np.arccos(axis[2])):.0f}° "
            f"from its z axis, {max(camera.delay, 0):.2f} s late\n"
            f"Keyframes: steps {', '.join(str(key.step) for key in self.keyframes)}, "
            f"of {len(self.actions)}"
        )


def image_of(observation: Any) -> np.ndarray:
    """An observation's frame (height, width, 3) uint8, without the detail that isn't used."""
    if not hasattr(observation, "keys") or "image" not in observation:
        raise InputError('An observation must be a dict {"image": ...}.')
    frame = as_frame("The image", observation["image"])
    return np.asarray(Image.fromarray(frame).reduce(max(1, min(frame.shape[:2]) // SHARPEST)))


def _read_frames(episode: Episode) -> list[np.ndarray]:
    if not isinstance(episode, Episode) or not episode.has_images:
        raise InputError('A demonstration must be an Episode with observations {"image": ...}.')
    return [
        image_of({key: rows[t] for key, rows in episode.observations.items()})
        for t in range(len(episode) + 1)
    ]


def _tracked(frame: np.ndarray) -> np.ndarray:
    size = round(TRACKED * frame.shape[1] / frame.shape[0]), TRACKED
    return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR))


def _first_contact(depths: Array, clearance: float) -> int:
    """The step at which the first real descent ends."""
    descended = depths - np.minimum.accumulate(depths) > 2 * clearance
    if not descended.any():
        raise InputError(
            f"The hand never descends by {2 * clearance:.2f} m along its z axis. Start the "
            "demonstration higher, with that axis pointing down at the table."
        )
    later = depths[descended.argmax() :]
    rising = np.maximum.accumulate(later) - later > clearance / 2
    later = later[: np.append(rising, True).argmax()]
    return int(descended.argmax() + np.argmax(later > later.max() - clearance / 20))


def _keyframes(
    frames: list[np.ndarray],
    poses: Array,
    camera: HandCamera,
    network: PoseNetwork,
    centre: Array,
    size: float,
) -> list[Keyframe]:
    hidden = np.pad(attached(frames, poses), 1, constant_values=True)
    heights = centre[2] - (poses @ camera.mount)[:, 2, 3]
    blank = np.array([is_blank(frame) for frame in frames])

    def shown(points: Array) -> Array:
        """For each step, the share of those points that are in view, and behind no finger."""
        pixels = camera.project(points[:, None], poses)[..., ::-1] * len(frames[0])
        shape = np.array(hidden.shape)
        cells = (pixels + shape / 2).clip(0, shape - 1).astype(int)
        return np.where(blank, 0, 1 - hidden[cells[..., 0], cells[..., 1]].mean(0))

    def centred(key: Keyframe) -> tuple[Keyframe, Array]:
        points = key.outline(camera, network)
        middle = (points.min(0) + points.max(0)) / 2
        return Keyframe(key.step, key.frame, key.hand, middle, key.pitch), points

    around = np.array([(x, y, 0) for x, y in np.ndindex(9, 9) if np.hypot(x - 4, y - 4) <= 4])
    shares = shown(centre + (around - [4, 4, 0]) * size / 6)
    if shares.max() < 0.5:
        raise InputError(
            "What the hand descends on is always out of view, or behind a finger. Start higher, "
            "turn the camera, or give `target`."
        )
    steps = np.flatnonzero(shares > 0.95 * shares.max())
    top = steps[heights[steps] > 0.9 * heights[steps].max()][-1]
    key = Keyframe(int(top), frames[top], poses[top], centre, size / 2 / RADIUS)
    for _ in range(3):  # the network marks an object best when it is centred, at its own scale
        key, points = centred(key)
        radius = np.linalg.norm(points - key.centre, axis=1).max()
        key.pitch = float(np.clip(radius, size / 2, size) / RADIUS)

    def alike(one: Keyframe, other: Keyframe) -> bool:
        return network(one.goal(camera), other.goal(camera)).match > ALIKE

    # From the lowest clear view upwards. What the hand holds may hide the object, or be taken for
    # a part of it: then that view and the highest don't both find themselves in the other.
    keyframes: list[Keyframe] = []
    for step in np.flatnonzero(shown(points) > 0.99)[::-1].tolist():
        nearest = min(
            np.linalg.norm(poses[step, :3, 3] - other.hand[:3, 3]) for other in (key, *keyframes)
        )
        if step > top and (nearest > SPACING * heights[step] or not keyframes):
            view, own = centred(Keyframe(step, frames[step], poses[step], key.centre, key.pitch))
            if shown(own)[step] > 0.99 and alike(view, key) and alike(key, view):
                keyframes.append(view)
    return [key, *keyframes[::-1]]
