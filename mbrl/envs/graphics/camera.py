"""A simulated pinhole camera."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, as_array, as_positive


@dataclass(frozen=True)
class Camera:
    """Its axes are x right, y down and z into the scene.

    Attributes:
        position: (3,) in the world [m].
        rotation: (3, 3), whose columns are the camera's axes in the world.
        fov: the vertical field of view [deg].
    """

    position: Array
    rotation: Array
    fov: float = 45.0

    @classmethod
    def looking_at(cls, target: ArrayLike, position: ArrayLike, fov: float = 45.0) -> "Camera":
        """An upright camera at `position`. It must not look straight up or down."""
        ahead = np.subtract(target, position)
        right = np.cross(ahead, [0.0, 0.0, 1.0])
        axes = np.column_stack([right, np.cross(ahead, right), ahead])
        return cls(np.array(position, dtype=float), axes / np.linalg.norm(axes, axis=0), fov)

    @classmethod
    def mounted(cls, position: ArrayLike, rotation: ArrayLike, fov: float) -> "Camera":
        """A camera in a hand's frame, turned by a rotation vector [deg]. See `carried`."""
        turn = Rotation.from_rotvec(as_array("mount_rotation", rotation, (3,)), degrees=True)
        place = as_array("mount_position", position, (3,))
        return cls(place, turn.as_matrix(), as_positive("fov", fov))

    @property
    def tangent(self) -> float:
        """Half the height of its view, at a distance of 1."""
        return np.tan(np.radians(self.fov) / 2)

    def carried(self, position: Array, axes: Array) -> "Camera":
        """A `mounted` camera in the world, on a hand at `position` (3,) with `axes` (3, 3)."""
        return Camera(position + axes @ self.position, axes @ self.rotation, self.fov)

    def locate(self, points: ArrayLike) -> Array:
        """Points (..., 3) of the world, in the camera's frame."""
        return (np.asarray(points) - self.position) @ self.rotation


def downwards(yaw: float = 0.0) -> Array:
    """The axes (3, 3) of a hand or a camera that points down, with its x axis at `yaw` [rad]."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, sin, 0], [sin, -cos, 0], [0, 0, -1]])
