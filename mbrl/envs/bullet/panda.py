"""The Franka Panda that comes with PyBullet, with its gripper, moved through inverse kinematics."""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import downwards
from mbrl.envs.graphics.raster import Mesh

JOINTS, FINGERS, TIP = list(range(7)), [9, 10], 11  # the last is the point between the fingertips
HOME = 0.0, 0.0, 0.0, -2.2, 0.0, 2.2, np.pi / 4  # [rad]
TORQUES = [87.0] * 4 + [12.0] * 3  # the joints' limits [N m]
WIDEST = 0.08  # the fingers' gap [m]
_DIRECTIONS = np.array([*itertools.product([-1, 0, 1], repeat=3)])


class Panda:
    """The arm on a table. The hand's z axis points out between fingers that slide along its y.

    Args:
        base: its place [m]. By default the table's origin is in the middle of its reach.
        drawn: the links that `table.view` shows, as convex outlines. The hand is 8 to 10.
    """

    def __init__(
        self, table: Table, base: ArrayLike = (-0.5, 0, 0), drawn: range = range(-1, 11)
    ) -> None:
        self.table, world = table, table.world
        self.body = world.loadURDF(
            "franka_panda/panda.urdf",
            base,
            useFixedBase=True,
            flags=world.URDF_IGNORE_VISUAL_SHAPES,
        )
        world.setCollisionFilterPair(self.body, table.body, 0, -1, False)
        for finger in FINGERS:
            world.changeDynamics(self.body, finger, lateralFriction=1.0, spinningFriction=0.003)
        # One motor drives both fingers, so they centre what they hold.
        fingers, origin = (self.body, FINGERS[0], self.body, FINGERS[1]), [0, 0, 0]
        gear = world.createConstraint(*fingers, world.JOINT_GEAR, [1, 0, 0], origin, origin)
        world.changeConstraint(gear, gearRatio=-1, erp=0.1, maxForce=100)
        for link in drawn:
            if corners := world.getMeshData(self.body, link)[1]:
                outline = np.array(corners)[np.argmax(_DIRECTIONS @ np.transpose(corners), axis=1)]
                table.meshes[self.body, link] = [Mesh.of([outline], [0.2 if link > 8 else 0.9] * 3)]
        self.place([0, 0, 0.3], downwards())

    def hand(self) -> tuple[Array, Array]:
        """The position (3,) of the point between the fingertips, and the hand's axes (3, 3)."""
        world = self.table.world
        state = world.getLinkState(self.body, TIP, computeForwardKinematics=True)
        return np.array(state[4]), np.reshape(world.getMatrixFromQuaternion(state[5]), (3, 3))

    def gap(self) -> float:
        """Between the fingers [m]."""
        return sum(state[0] for state in self.table.world.getJointStates(self.body, FINGERS))

    def aim(self, position: ArrayLike, axes: Array) -> None:
        """Have the motors take the hand to a nearby pose, as the table advances."""
        self._hold(self._solve(position, axes))

    def glide(self, position: ArrayLike, axes: Array, seconds: float) -> None:
        """Advance the table while the hand moves to a nearby pose at a steady speed."""
        steps = max(round(seconds * self.table.rate), 1)
        for angles in np.linspace(self._held, self._solve(position, axes), steps + 1)[1:].tolist():
            self._hold(angles)
            self.table.world.stepSimulation()

    def grip(self, gap: float, force: float = 20.0) -> None:
        """Have the fingers move to this gap [m], each with at most `force` [N]."""
        world = self.table.world
        for finger in FINGERS:
            world.setJointMotorControl2(
                self.body, finger, world.POSITION_CONTROL, gap / 2, force=force, maxVelocity=0.15
            )

    def place(self, position: ArrayLike, axes: Array, gap: float = WIDEST) -> None:
        """Put the hand at a pose at once, at rest, whatever came before."""
        self._set(JOINTS + FINGERS, [*HOME, gap / 2, gap / 2])
        for _ in range(3):  # the solver takes short steps
            self._set(JOINTS, angles := self._solve(position, axes))
        self._hold(angles)
        self.grip(gap)

    def _solve(self, position: ArrayLike, axes: Array) -> list[float]:
        turn = Rotation.from_matrix(axes).as_quat()
        angles = self.table.world.calculateInverseKinematics(
            self.body, TIP, position, turn, jointDamping=[0.002] * 9, residualThreshold=1e-6
        )
        return list(angles[: len(JOINTS)])

    def _set(self, joints: list[int], values: list[float]) -> None:
        for joint, value in zip(joints, values, strict=True):
            self.table.world.resetJointState(self.body, joint, value, 0.0)

    def _hold(self, angles: list[float]) -> None:
        world, self._held = self.table.world, angles
        world.setJointMotorControlArray(
            self.body,
            JOINTS,
            world.POSITION_CONTROL,
            angles,
            forces=TORQUES,
            positionGains=[0.2] * 7,
        )
