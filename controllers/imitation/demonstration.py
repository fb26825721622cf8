"""What one recording teaches: the camera, the object, keyframes of the approach, and the motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from mbrl.core.errors import Array, InputError, as_array, as_positive
from mbrl.core.storage import Saveable
from mbrl.system.actuators import Limits
from mbrl.system.episode import Episode
from mbrl.vision.frames import as_frame, reduced
from mbrl.vision.pose.calibration import calibrate
from mbrl.vision.pose.camera import HandCamera
from mbrl.vision.pose.hand import Hand, Odometry
from mbrl.vision.pose.keyframes import Keyframe, choose_keyframes
from mbrl.vision.pose.network import PoseNetwork

TALL = 0.3  # the object's height, as a share of its size, for want of a measurement
CLEAR = 0.75  # how far above the contact the last keyframe must be, in the same unit
SHARPEST = 256  # frames are reduced by whole factors, down to this many pixels a side
TRACKED = 128  # the height of the frames that calibrate the camera [pixels]


@dataclass(eq=False)
class Demonstration(Saveable, kind="Demonstration"):
    """What a policy needs of a recording. Make one with `Demonstration.read`.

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
        path = Odometry(hand.steps(episode.actions))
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
        keyframes = choose_keyframes(frames, poses, camera, network, centre, size)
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
    return reduced(as_frame("The image", observation["image"]), SHARPEST).copy()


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
