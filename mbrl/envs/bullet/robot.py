"""A robot from a URDF whose joints feel the torques that they are given, and nothing hidden."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.envs.bullet.world import World


class Robot:
    """A chain of k moving joints on a fixed base, in SI units.

    PyBullet's defaults are undone: it holds every joint with a motor, damps every link, caps every
    joint's speed, and replaces the file's inertias by those of the collision shapes.

    Attributes:
        body: its number in `world`.
        dry_friction: (k,) of each joint [N m, or N].
        damping: (k,) the viscous friction of each joint [N m s/rad, or N s/m].
    """

    def __init__(
        self, world: World, urdf: str, position: ArrayLike = (0, 0, 0), scale: float = 1.0
    ) -> None:
        self.world = world
        self.body = world.loadURDF(
            urdf,
            position,
            useFixedBase=True,
            flags=world.URDF_USE_INERTIA_FROM_FILE,
            globalScaling=scale,
        )
        self.joints = list(range(world.getNumJoints(self.body)))
        for link in [-1, *self.joints]:
            world.changeDynamics(self.body, link, linearDamping=0, angularDamping=0, jointDamping=0)
        world.changeDynamics(self.body, -1, maxJointVelocity=1e6)
        self.set_friction(dry=0.0, viscous=0.0)
        self.set_stops([(-np.inf, np.inf)] * len(self.joints))

    def set_friction(self, dry: ArrayLike, viscous: ArrayLike) -> None:
        """Each is (k,), or one number for all joints."""
        self.dry_friction = np.full(len(self.joints), dry, float)
        self.damping = np.full(len(self.joints), viscous, float)

    def set_stops(self, stops: Sequence[tuple[float, float]]) -> None:
        """Each joint's end stops, (low, high). One whose are infinite stays as its file has it."""
        self._stops = np.transpose(stops)
        for joint, (low, high) in zip(self.joints, stops, strict=True):
            if np.isfinite(low):
                self.world.changeDynamics(
                    self.body, joint, jointLowerLimit=low, jointUpperLimit=high, jointLimitForce=1e9
                )

    def at_stop(self) -> bool:
        """Whether a joint has reached one of those stops."""
        (low, high), positions = self._stops, self.read()[0]
        return bool(((positions <= low) | (positions >= high)).any())

    def set_inertia(self, link: int, mass: float, inertia: ArrayLike) -> None:
        """A link's mass [kg], and its principal moments (3,) about its centre of mass [kg m²]."""
        self.world.changeDynamics(self.body, link, mass=mass)  # this overwrites the moments
        self.world.changeDynamics(self.body, link, localInertiaDiagonal=list(np.ravel(inertia)))

    def place(self, positions: ArrayLike, velocities: ArrayLike = 0.0) -> None:
        """Put the joints there at once, with no physics."""
        for joint, *state in zip(
            self.joints, *np.broadcast_arrays(positions, velocities), strict=True
        ):
            self.world.resetJointState(self.body, joint, *state)

    def read(self) -> Array:
        """The joints' positions and velocities, (2, k)."""
        return np.array([s[:2] for s in self.world.getJointStates(self.body, self.joints)]).T

    def drive(self, torques: Array, seconds: float, substeps: int, dry: ArrayLike = 0.0) -> None:
        """Step the whole world for this long, with `torques` (k,) held on the joints.

        `dry` (k,) adds to their dry friction meanwhile.
        """
        world = self.world
        world.setTimeStep(seconds / substeps)
        push, step = world.setJointMotorControlArray, world.stepSimulation
        # A motor that aims at standing still, with no more than this torque, is Coulomb friction.
        # PyBullet turns that torque into an impulse at once, so the time step must be set first.
        push(self.body, self.joints, world.VELOCITY_CONTROL, forces=list(self.dry_friction + dry))
        for _ in range(substeps):  # a torque lasts for one step only
            net = torques - self.damping * self.read()[1]
            push(self.body, self.joints, world.TORQUE_CONTROL, forces=net.tolist())
            step()
