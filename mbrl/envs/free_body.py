"""What the swimmer and the quadrotor share: a rigid body in a fluid, its sensors, and success."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError, as_array, as_positive
from mbrl.envs.base import Plant
from mbrl.envs.drawing import FAINT, GOAL, Scene
from mbrl.system import rotations
from mbrl.system.costs import GoalCost
from mbrl.system.spec import SystemSpec

ANGLE, DISTANCE = math.radians(10), 0.1  # [rad], [m]: within these of the goal, it is there
LEVEL = np.eye(13)[3]  # the motion of a body at rest at the origin
TRAIL = 150  # [steps] of the path that a picture shows


class FreeBodyEnv(Plant):
    """Fossen's equations, for a body that starts level and at rest, with motors that lag.

    Observations are the spec's states plus Gaussian noise; the attitude's is a small rotation. It
    is at its goal within 10° and 0.1 m, and an episode terminates outside the spec's state limits.
    `reset(options={"motion": ...})` starts from exactly that.

    Args:
        masses: (6,) along and about the body's axes, with those of the fluid that it carries.
        noise: the standard deviations of the position [m], attitude [rad], velocity [m/s] and
            angular velocity [rad/s].
        substep: [s] of the integration.

    Attributes:
        motion: (13,) the position, the quaternion, and ν = (v, ω) in the body's frame.
    """

    UP: int  # along the world's z axis
    motion: Array
    motors: Array
    _trail: list[Array]

    def __init__(
        self,
        system_spec: SystemSpec,
        cost: GoalCost,
        masses: Array,
        lag: float,
        noise: Sequence[float],
        steps: int,
        substep: float,
        render_mode: str | None,
    ) -> None:
        if not (masses > 0).all():
            raise InputError(f"Masses and inertias must be above zero, not {masses.tolist()}.")
        super().__init__(system_spec, cost, steps, system_spec.n_states, render_mode)
        self.masses, self.lag = masses, as_positive("lag", lag, or_zero=True)
        self.noise = as_array("noise", noise, (4,))
        self._substeps = math.ceil(system_spec.dt / substep)
        self._place(LEVEL.copy())

    @abstractmethod
    def thrust(self, motors: Array) -> Array:
        """The force and the torque (6,) on the body, in its frame."""

    @abstractmethod
    def load(self, vertical: Array, speeds: Array) -> Array:
        """The same of gravity and the fluid, given the world's z axis in that frame, and ν."""

    @abstractmethod
    def states_of(self, motion: Array) -> Array:
        """The spec's states."""

    @property
    def state(self) -> Array:  # type: ignore[override]
        return self.states_of(self.motion)

    @property
    def idle(self) -> Array:
        """The motors' outputs at the start."""
        return self.system_spec.actuators.resting_action

    def at_goal(self, state: Array) -> bool:
        return at_goal(self.cost, state)

    def derivative(self, motion: Array, thrust: Array) -> Array:
        """Kirchhoff's form, which gives the Coriolis terms of the added mass too."""
        q, speeds, turn = motion[3:7], motion[7:], rotations.matrix(motion[3:7])
        (v, spin), (linear, angular) = speeds.reshape(2, 3), (self.masses * speeds).reshape(2, 3)
        carried = np.append(cross(spin, linear), cross(spin, angular) + cross(v, linear))
        pushes = (thrust + self.load(turn[2], speeds) - carried) / self.masses
        return np.concatenate([turn @ v, rotations.product(q, np.append(0, spin / 2)), pushes])

    def _start(self, options: dict[str, Any]) -> Array:
        start = self._disturbed(LEVEL, np.array([0.02, 0.03, 0, 0]))
        self._place(as_array("The start", options.get("motion", start), (13,)))
        return self._read()

    def _move(self, action: Array) -> tuple[Array, bool, dict[str, Any]]:
        x, h = self.motion, self.system_spec.dt / self._substeps
        left = math.exp(-h / 2 / self.lag) if self.lag else 0.0
        for _ in range(self._substeps):  # the classical Runge-Kutta method
            first, middle, last = (action + left**i * (self.motors - action) for i in (0, 1, 2))
            self.motors, halfway = last, self.thrust(middle)
            a = self.derivative(x, self.thrust(first if self.lag else action))
            b = self.derivative(x + h / 2 * a, halfway)
            c = self.derivative(x + h / 2 * b, halfway)
            x = x + h / 6 * (a + 2 * (b + c) + self.derivative(x + h * c, self.thrust(last)))
            x[3:7] = rotations.unit(x[3:7])
        self.motion = x
        self._trail = [*self._trail[-TRAIL:], x[:3]]
        return self._read(), bool(self.system_spec.broken_limit(self.state)), {}

    def scene(self, reach: float, centre: Array) -> Scene:
        """A grid at the height of the start, and the path so far."""
        scene = Scene(reach, centre, self.UP)
        scene.grid(reach / 2, FAINT)
        scene.path(np.array(self._trail), GOAL, 0.012)
        return scene

    def in_world(self, points: Array) -> Array:
        """Points (..., 3) of the body."""
        return self.motion[:3] + points @ rotations.matrix(self.motion[3:7]).T

    def _place(self, motion: Array) -> None:
        self.motion, self.motors, self._trail = motion, self.idle, [motion[:3]]

    def _read(self) -> Array:
        return self.states_of(self._disturbed(self.motion, self.noise))

    def _disturbed(self, motion: Array, sizes: Array) -> Array:
        place, turn, *speeds = sizes[:, None] * self.np_random.standard_normal((4, 3))
        q = rotations.product(motion[3:7], rotations.exp(turn))
        return np.concatenate([motion[:3] + place, q, motion[7:] + np.ravel(speeds)])


def at_goal(cost: GoalCost, state: Array) -> bool:
    """Whether a body is within 10° and 0.1 m of what `cost` asks of its attitude and position.

    Without a whole attitude, the angle is that of its nose from the asked pitch and heading.
    """
    body, goal = cost.spec.places, cost.goal
    assert body is not None
    turn = Rotation.from_quat(state[body.attitude], scalar_first=True)
    if "attitude" in cost.weights:
        wanted = Rotation.from_quat(cost.target[body.attitude], scalar_first=True)
        angle = (wanted.inv() * turn).magnitude()
    else:
        nose = Rotation.from_euler("ZY", [goal.get("heading", 0), goal.get("pitch", 0)])
        angle = np.arccos(np.clip((nose.inv() * turn).apply([1, 0, 0])[0], -1, 1))
    gap = ((state - cost.target[: len(state)]) * (cost.weight[: len(state)] > 0))[body.position]
    return bool(angle < ANGLE and np.linalg.norm(gap) < DISTANCE)


def cross(a: Array, b: Array) -> Array:
    """As NumPy's, which at this size is ten times slower."""
    return np.array(
        [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
    )
