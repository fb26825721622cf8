"""A private, headless PyBullet simulation."""

import functools
import weakref
from typing import Any

import numpy as np

from mbrl.core.errors import Array, import_extra
from mbrl.envs.graphics.camera import Camera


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

    def add_body(self, links: int, **settings: Any) -> int:
        """`createMultiBody`. By default the links are fixed to the base, with no shape or mass."""
        defaults = {
            "linkMasses": 0,
            "linkCollisionShapeIndices": -1,
            "linkVisualShapeIndices": -1,
            "linkPositions": [0, 0, 0],
            "linkOrientations": [0, 0, 0, 1],
            "linkInertialFramePositions": [0, 0, 0],
            "linkInertialFrameOrientations": [0, 0, 0, 1],
            "linkParentIndices": 0,
            "linkJointTypes": self.JOINT_FIXED,
            "linkJointAxis": [0, 0, 1],
        }
        return self.createMultiBody(**{k: [v] * links for k, v in defaults.items()} | settings)

    def add_mesh(self, faces: Array, normals: Array, **look: Any) -> int:
        """A visual shape of triangles (n, 3, 3) with normals (n, 3). PyBullet never frees one."""
        return self.createVisualShape(
            self.GEOM_MESH,
            vertices=faces.reshape(-1, 3).tolist(),
            normals=normals.repeat(3, axis=0).tolist(),
            indices=list(range(3 * len(faces))),
            **look,
        )

    def render(self, camera: Camera, width: int, height: int, **light: Any) -> np.ndarray:
        """What a camera sees, (height, width, 3) uint8. `light` goes to `getCameraImage`."""
        return self.capture(camera, width, height, **light)[0]

    def capture(
        self, camera: Camera, width: int, height: int, **light: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The image, and the number of the body at each pixel (height, width), or -1."""
        _, down, ahead = camera.rotation.T
        _, _, colours, _, bodies = self.getCameraImage(
            width,
            height,
            self.computeViewMatrix(camera.position, camera.position + ahead, -down),
            self.computeProjectionMatrixFOV(camera.fov, width / height, 0.02, 200.0),
            renderer=self.ER_TINY_RENDERER,
            **light,
        )
        image = np.asarray(colours, dtype=np.uint8).reshape(height, width, 4)[..., :3]
        return image.copy(), np.reshape(bodies, (height, width))
