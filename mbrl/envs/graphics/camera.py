"""A simulated pinhole camera."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array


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

    def locate(self, points: ArrayLike) -> Array:
        """Points (..., 3) of the world, in the camera's frame."""
        return (np.asarray(points) - self.position) @ self.rotation
