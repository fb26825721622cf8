"""A private, headless PyBullet simulation, and a camera that looks into it."""

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, import_extra


class World:
    """The functions and constants of `pybullet`, bound to one simulation with no window.

    `world.loadURDF("plane.urdf")` finds the models of `pybullet_data`. Unlike PyBullet's own
    client it prints nothing on connecting. As always in PyBullet, there is no gravity until set.
    """

    def __init__(self) -> None:
        self._pybullet = import_extra("pybullet", "bullet")
        self._client = self._pybullet.connect(self._pybullet.DIRECT)
        # Runs once at most: PyBullet gives a closed client's number to the next one.
        self.close = weakref.finalize(self, self._pybullet.disconnect, self._client)
        self.setAdditionalSearchPath(import_extra("pybullet_data", "bullet").getDataPath())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self.close.alive:
            raise RuntimeError("This simulation has been closed. Make a new environment.")
        found = getattr(self._pybullet, name)
        return functools.partial(found, physicsClientId=self._client) if callable(found) else found


@dataclass(frozen=True)
class Camera:
    """A pinhole camera, drawn on the CPU. Its axes are x right, y down and z into the scene.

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

    def render(self, world: World, width: int, height: int, **light: Any) -> np.ndarray:
        """What it sees, (height, width, 3) uint8. `light` goes to `getCameraImage`."""
        return self.capture(world, width, height, **light)[0]

    def capture(
        self, world: World, width: int, height: int, **light: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The image, and the number of the body at each pixel (height, width), or -1."""
        _, down, ahead = self.rotation.T
        _, _, colours, _, bodies = world.getCameraImage(
            width,
            height,
            world.computeViewMatrix(self.position, self.position + ahead, -down),
            world.computeProjectionMatrixFOV(self.fov, width / height, 0.02, 200.0),
            renderer=world.ER_TINY_RENDERER,
            **light,
        )
        image = np.asarray(colours, dtype=np.uint8).reshape(height, width, 4)[..., :3]
        return image.copy(), np.reshape(bodies, (height, width))
