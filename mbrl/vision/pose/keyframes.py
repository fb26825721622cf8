"""Views of an object on the way down to it, chosen from a recording."""

from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.vision.frames import is_blank
from mbrl.vision.pose.calibration import attached
from mbrl.vision.pose.camera import HandCamera
from mbrl.vision.pose.network import SIDE, PoseNetwork

RADIUS = 19  # of the object in a goal [pixels]
SPACING = 0.2  # between keyframes, as a share of the camera's height
ALIKE = 0.8  # the least match between a keyframe and the highest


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


def choose_keyframes(
    frames: list[np.ndarray],
    poses: Array,
    camera: HandCamera,
    network: PoseNetwork,
    centre: Array,
    size: float,
) -> list[Keyframe]:
    """Clear views of the object near `centre` (3,), about `size` [m] long, from the highest down.

    Args:
        poses: (T, 4, 4) the hand's, when each frame was taken.
    """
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
