"""The 7-joint KUKA LBR iiwa that comes with PyBullet."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array
from mbrl.envs.bullet.robot import Robot
from mbrl.envs.bullet.world import World

FLANGE = 6  # the last link
HOME = np.array([0.0, 0.4, 0.0, -1.4, 0.0, np.pi - 1.8, 0.0])  # [rad]; the flange faces down


class Arm(Robot):
    """The arm, at `HOME`. Move it by torques with `drive`, or without physics with `place`.

    Attributes:
        limits: (2, 7) the joints' lowest and highest angles [rad].
    """

    def __init__(self, world: World, position: ArrayLike = (0, 0, 0)) -> None:
        super().__init__(world, "kuka_iiwa/model.urdf", position)
        self.limits = np.array([world.getJointInfo(self.body, j)[8:10] for j in self.joints]).T
        self.place(HOME)

    def flange(self) -> tuple[Array, Array]:
        """The flange's position (3,), and its axes as columns (3, 3). z points out of the arm."""
        state = self.world.getLinkState(self.body, FLANGE, computeForwardKinematics=True)
        return np.array(state[4]), Rotation.from_quat(state[5]).as_matrix()

    def jacobian(self) -> Array:
        """(6, 7), from joint speeds to the flange's linear and angular velocity in the world."""
        still = [0.0] * len(self.joints)
        angles = self.read()[0].tolist()
        return np.vstack(
            self.world.calculateJacobian(self.body, FLANGE, [0, 0, 0], angles, still, still)
        )

    def reach(self, position: ArrayLike, axes: Array, iterations: int = 20) -> Array:
        """Place the flange at this pose, or as near as the joints allow. Returns their angles.

        Damped Newton steps from the present angles, so a nearby pose gives nearby angles.
        """
        for _ in range(iterations):
            (here, facing), slope = self.flange(), self.jacobian()
            turn = Rotation.from_matrix(axes @ facing.T).as_rotvec()
            error = np.append(np.subtract(position, here), turn)
            if abs(error).max() < 1e-6:
                break
            step = slope.T @ np.linalg.solve(slope @ slope.T + 1e-3 * np.eye(6), error)
            self.place(np.clip(self.read()[0] + step, *self.limits))
        return self.read()[0]
