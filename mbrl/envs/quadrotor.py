"""A quadrotor whose rotors take time to change their speed."""

import math
from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array, as_array, as_positive
from mbrl.envs.drawing import CART, GOAL, INK, LINK, Scene
from mbrl.envs.free_body import FreeBodyEnv
from mbrl.system import rotations
from mbrl.system.actuators import Limits
from mbrl.system.body import FreeBody
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec

ROTORS = {
    "front_left": (1, 1),
    "front_right": (1, -1),
    "rear_right": (-1, -1),
    "rear_left": (-1, 1),
}
GRAVITY = 9.81  # [m/s²]


class Quadrotor(FreeBodyEnv):
    """Its x axis points ahead and z up. It reads its pose, its velocity in the world, and its spin.

    An action is each rotor's speed, as a share of the highest, and thrust grows as its square. It
    is let go in free air with the rotors at the speed of a hover. The safe action stops them.

    Args:
        mass, inertia: [kg], and (3,) [kg m²].
        arm: [m] from the middle to a rotor.
        max_thrust, torque_per_thrust: of a rotor, in [N] and [m].
        drag: [N s/m].
        goal, goal_heading: where to hover, (3,) [m], and facing which way [rad].
        state_limits: such as {"z": (-0.5, 1.5), "tilt": (0, 0.8)}.
    """

    UP = 1

    def __init__(
        self,
        mass: float = 1.0,
        inertia: Sequence[float] = (0.008, 0.008, 0.015),
        arm: float = 0.15,
        max_thrust: float = 6.0,
        torque_per_thrust: float = 0.02,
        drag: float = 0.25,
        lag: float = 0.04,
        goal: Sequence[float] = (0.6, 0.6, math.sqrt(0.28)),
        goal_heading: float = math.radians(120),
        noise: Sequence[float] = (0.002, 0.005, 0.02, 0.02),
        dt: float = 0.02,
        steps: int = 200,
        state_limits: Limits | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.weight = GRAVITY * as_positive("mass", mass)
        self.max_thrust = as_positive("max_thrust", max_thrust)
        self.drag = as_positive("drag", drag, or_zero=True)
        self.hubs = (
            as_positive("arm", arm) / math.sqrt(2) * np.pad([*ROTORS.values()], [(0, 0), (0, 1)])
        )
        twist = as_positive("torque_per_thrust", torque_per_thrust) * np.array([1, -1, 1, -1])
        (x, y, none), up = self.hubs.T, np.ones(4)
        self.mixer = self.max_thrust * np.array([none, none, up, y, -x, twist])
        body = FreeBody(
            ("qw", "qx", "qy", "qz"), ("p", "q", "r"), ("x", "y", "z"), ("vx", "vy", "vz"), "world"
        )
        states = [*body.position, *body.attitude, *body.velocity, *body.angular_velocity]
        actions = dict.fromkeys(ROTORS, (0.0, 1.0))
        spec = SystemSpec(states, actions, dt, (), {}, state_limits or {}, [0] * 4, body=body)
        pose = dict(zip("xyz", as_array("goal", goal, (3,)).tolist(), strict=True))
        attitude = rotations.exp(np.array([0, 0, as_array("goal_heading", goal_heading, ())]))
        widths = dict.fromkeys("xyz", 0.5) | {"attitude": 1.0}
        cost = SaturatingCost(spec, pose | {"attitude": attitude}, widths)
        masses = np.append([mass] * 3, as_array("inertia", inertia, (3,)))
        super().__init__(spec, cost, masses, lag, noise, steps, 0.01, render_mode)

    @property
    def idle(self) -> Array:
        return np.full(4, min(math.sqrt(self.weight / (4 * self.max_thrust)), 1))

    def thrust(self, motors: Array) -> Array:
        return self.mixer @ motors**2

    def load(self, vertical: Array, speeds: Array) -> Array:
        return np.append(-self.weight * vertical - self.drag * speeds[:3], np.zeros(3))

    def states_of(self, motion: Array) -> Array:
        travel = rotations.matrix(motion[3:7]) @ motion[7:10]
        return np.concatenate([motion[:7], travel, motion[10:]])

    def draw(self) -> Scene:
        goal, place = self.cost.target[:3], self.motion[:3]
        scene = self.scene(0.9, place - np.clip(place - goal / 2, -0.6, 0.6))  # it follows a fall
        nose = rotations.matrix(self.cost.target[3:7])[:, 0]
        scene.path(np.array([goal * (1, 1, 0), goal, goal + 0.25 * nose]), GOAL, 0.02)
        turn = np.linspace(0, math.tau, 16)
        disc = 0.65 * self.hubs[0, 0] * np.c_[np.cos(turn), np.sin(turn), 0 * turn]
        for pair in self.hubs[::2], self.hubs[1::2]:
            scene.path(self.in_world(pair), INK, 0.025)
        scene.faces(
            [(self.in_world(hub + disc), LINK if hub[0] > 0 else CART) for hub in self.hubs]
        )
        return scene
