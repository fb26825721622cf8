"""A camera on a hand that moves over a table: its model, and what it would see from above.

Places are in the frame that the hand had at the start, whose z axis points down at the table. A
pose is a homogeneous matrix (4, 4) in that frame. Pixels are (x, y) from the middle of the image,
in image heights, so nothing depends on the resolution.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, as_array, as_positive
from mbrl.core.storage import Saveable


def displaced(pose: Array, twist: ArrayLike) -> Array:
    """A pose after a step (..., 6) in its own frame: a shift [m], then a rotation vector [rad]."""
    twist = np.asarray(twist)
    step = np.tile(np.eye(4), (*twist.shape[:-1], 1, 1))
    step[..., :3, :3] = Rotation.from_rotvec(twist[..., 3:]).as_matrix()
    step[..., :3, 3] = twist[..., :3]
    return pose @ step


def turning(yaw: float) -> Array:
    """The rotation (3, 3) about z."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


@dataclass(eq=False)
class HandCamera(Saveable, kind="HandCamera"):
    """A pinhole with radial distortion, whose axes are x right, y down and z into the scene.

    Attributes:
        focal: its focal length [image heights].
        position: (3,) in the hand's frame [m].
        rotation: (3,) its rotation vector in that frame [rad].
        distortion: a ray at a tangent r from the axis lands at focal · r (1 + distortion r²).
        delay: by how long an image lags behind the commands [s].
    """

    focal: float
    position: Array
    rotation: Array
    distortion: float = 0.0
    delay: float = 0.0

    def __post_init__(self) -> None:
        self.focal = as_positive("focal", self.focal)
        self.position = as_array("The camera's position", self.position, (3,))
        self.rotation = as_array("The camera's rotation", self.rotation, (3,))
        self.mount = displaced(np.eye(4), np.r_[self.position, self.rotation])

    def project(self, points: Array, hand: Array) -> Array:
        """The pixels (..., 2) of points (..., 3), from one pose of the hand or one for each."""
        eye = hand @ self.mount
        seen = np.einsum("...i,...ij->...j", points - eye[..., :3, 3], eye[..., :3, :3])
        return np.stack(self._through_lens(*np.moveaxis(seen, -1, 0)), axis=-1)

    def on_plane(self, pixels: Array, hand: Array, level: float) -> Array:
        """The points (..., 3) at z = `level` that pixels (..., 2) show."""
        eye, tangents = hand @ self.mount, pixels / self.focal
        for _ in range(3):
            squares = np.square(tangents).sum(-1, keepdims=True)
            tangents = pixels / self.focal / self._stretch(squares)
        rays = np.einsum("...ij,...j->...i", eye[..., :3, :2], tangents) + eye[..., :3, 2]
        return eye[..., :3, 3] + rays * (level - eye[..., 2, 3:]) / rays[..., 2:].clip(0.05)

    def from_above(
        self, frame: np.ndarray, hand: Array, centre: Array, yaw: float, pitch: float, side: int
    ) -> np.ndarray:
        """A level square round `centre` (3,), as a camera that looks straight down would see it.

        Args:
            frame: (height, width, 3) uint8. What it doesn't show is filled with its mean colour.
            yaw: of the square's x axis [rad].
            pitch: the length of each of its `side` pixels [m].
        """
        eye, (height, width) = hand @ self.mount, frame.shape[:2]
        native = np.linalg.norm(centre - eye[:3, 3]) / self.focal / height
        samples = int(np.clip(pitch / native + 0.5, 1, 4))  # against aliasing
        line = (np.arange(side * samples, dtype=np.float32) + 0.5) / samples - side / 2
        square = np.c_[pitch * turning(yaw)[:, :2], centre - eye[:3, 3]]
        basis = (eye[:3, :3].T @ square).astype(np.float32)
        x, y = self._through_lens(*(a * line + (b * line + c)[:, None] for a, b, c in basis))
        grid = torch.from_numpy(np.stack([x * (2 * height / width), 2 * y], axis=-1))
        mean = torch.tensor(frame[::8, ::8].mean((0, 1)), dtype=torch.float32)[:, None, None]
        planes = torch.from_numpy(np.moveaxis(frame, 2, 0).copy()).float().sub_(mean)
        view = F.grid_sample(planes[None], grid[None].float(), align_corners=False)
        return (F.avg_pool2d(view, samples)[0] + mean + 0.5).byte().movedim(0, 2).numpy().copy()

    def _through_lens(self, x: Array, y: Array, z: Array) -> tuple[Array, Array]:
        x, y = x / z.clip(1e-3), y / z.clip(1e-3)
        gain = float(self.focal) * self._stretch(x * x + y * y)
        return gain * x, gain * y

    def _stretch(self, squares: Array) -> Array:
        """Held constant far out, where the polynomial would fold the view back on itself."""
        distortion = float(self.distortion)
        return 1 + distortion * squares.clip(max=0.3 / max(-distortion, 0.1))
