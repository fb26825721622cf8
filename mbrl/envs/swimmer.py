"""A robot with six flippers, after AQUA (Meger et al., ICRA 2015)."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array, as_array, as_positive, check_names
from mbrl.envs.drawing import CART, FAINT, INK, LINK, Scene
from mbrl.envs.free_body import FreeBodyEnv, cross
from mbrl.system.actuators import Limits
from mbrl.system.behaviour import Behaviour
from mbrl.system.body import FreeBody
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec

FLIPPERS = [f"{row}_{side}" for row in ("front", "middle", "rear") for side in ("left", "right")]
HIPS = np.array(
    [(x, s * y, 0) for x, y in [(0.249, 0.155), (-0.007, 0.205), (-0.249, 0.155)] for s in (-1, 1)]
)
SHELL, FLIPPER = np.array([0.64, 0.21, 0.125]), 0.192  # [m]
AMPLITUDE, OFFSET = math.pi / 4, math.pi / 3  # [rad] at most
GRAVITY, CRUISE = 9.81, 0.35  # [m/s²], [m/s]


class Swimmer(FreeBodyEnv):
    """Its x axis points ahead, y to the right and z down. It reads its depth, attitude and ν.

    Each flipper beats with an amplitude about an offset. Its thrust over a beat grows as the square
    of the amplitude, and points ahead, turned up by the offset. Its own task is to cruise level.

    Args:
        mass, inertia: [kg], and (3,) [kg m²].
        added_mass, linear_drag, quadratic_drag: (6,) along and then about the axes, in SI units.
        drag: a factor on both kinds.
        buoyancy: [N] beyond the weight.
        centre_of_buoyancy: (3,) [m] from that of mass. Ballast moves the two.
        max_thrust: [N] of a flipper.
        dead_flippers: by name, such as "front_left".

    Attributes:
        behaviours: six manoeuvres, for a `Repertoire`.
    """

    UP = -1

    def __init__(
        self,
        mass: float = 16.4,
        inertia: Sequence[float] = (0.068, 0.278, 0.315),
        added_mass: Sequence[float] = (1.5, 9.0, 20.0, 0.03, 0.35, 0.15),
        linear_drag: Sequence[float] = (1.0, 3.0, 5.0, 0.08, 0.25, 0.2),
        quadratic_drag: Sequence[float] = (15.0, 45.0, 90.0, 0.25, 0.9, 0.45),
        drag: float = 1.0,
        buoyancy: float = 0.1,
        centre_of_buoyancy: Sequence[float] = (0.0, 0.0, -0.0015),
        max_thrust: float = 1.2,
        dead_flippers: Sequence[str] = (),
        lag: float = 0.15,
        noise: Sequence[float] = (0.01, 0.01, 0.01, 0.01),
        dt: float = 0.1,
        steps: int = 200,
        state_limits: Limits | None = None,
        render_mode: str | None = None,
    ) -> None:
        check_names("dead_flippers", dead_flippers, FLIPPERS)
        self.thrusts = as_positive("max_thrust", max_thrust) * ~np.isin(FLIPPERS, dead_flippers)
        self.drags = as_positive("drag", drag, or_zero=True) * as_array(
            "linear_drag and quadratic_drag", [linear_drag, quadratic_drag], (2, 6)
        )
        self.buoyancy = float(as_array("buoyancy", buoyancy, ()))
        lift = as_positive("mass", mass) * GRAVITY + self.buoyancy
        self.righting = lift * as_array("centre_of_buoyancy", centre_of_buoyancy, (3,))
        masses = np.append([mass] * 3, as_array("inertia", inertia, (3,)))
        masses += as_array("added_mass", added_mass, (6,))
        actions = {f"{name}_amplitude": (0.0, AMPLITUDE) for name in FLIPPERS}
        actions |= {f"{name}_offset": (-OFFSET, OFFSET) for name in FLIPPERS}
        body = FreeBody(("qw", "qx", "qy", "qz"), ("p", "q", "r"), ("depth",), ("u", "v", "w"))
        states = ["depth", *body.attitude, *body.velocity, *body.angular_velocity]
        spec = SystemSpec(states, actions, dt, (), {}, state_limits or {}, [0] * 12, body=body)
        self.behaviours = behaviours(spec)
        cost = self.behaviours["cruise"].cost
        super().__init__(spec, cost, masses, lag, noise, steps, 0.05, render_mode)

    def thrust(self, motors: Array) -> Array:
        size = self.thrusts * (motors[:6] / AMPLITUDE) ** 2
        ahead, down, (x, y, _) = size * np.cos(motors[6:]), -size * np.sin(motors[6:]), HIPS.T
        return np.array([ahead.sum(), 0, down.sum(), y @ down, -x @ down, -y @ ahead])

    def load(self, vertical: Array, speeds: Array) -> Array:
        static = np.append(self.buoyancy * vertical, cross(self.righting, vertical))
        return -static - (self.drags[0] + self.drags[1] * abs(speeds)) * speeds

    def states_of(self, motion: Array) -> Array:
        return motion[2:].copy()

    def draw(self) -> Scene:
        scene, solids = self.scene(1.0, self.motion[:3]), []
        for axis, side in itertools.product(range(3), (-1, 1)):
            face = np.roll([(side, -1, -1), (side, -1, 1), (side, 1, 1), (side, 1, -1)], axis, 1)
            colour = {(2, -1): CART, (0, 1): INK}.get((axis, side), FAINT)  # the back, and the nose
            solids.append((face * SHELL / 2, colour))
        for hip, size, offset in zip(HIPS, self.thrusts, self.motors[6:], strict=True):
            along = FLIPPER * np.array([-math.cos(offset), 0, math.sin(offset)])
            blade = hip + np.outer([0, 1, 1, 0], along) + np.outer([1, 3, -3, -1], [0, 0.011, 0])
            solids.append((blade, LINK if size else FAINT))
        scene.faces([(self.in_world(points), colour) for points, colour in solids])
        return scene


def behaviours(spec: SystemSpec) -> dict[str, Behaviour]:
    """Each keeps the depth and the heading at which it begins, unless it is to change them."""

    def swim(seconds: float, **goal: object) -> Behaviour:
        goal = {"depth": 0.0, "u": CRUISE} | goal
        widths = {"depth": 0.5, "u": 0.4, "attitude": 1.2, "p": 1.5, "pitch": 1.2, "heading": 1.2}
        return Behaviour(SaturatingCost(spec, goal, {name: widths[name] for name in goal}), seconds)

    level, half = (1, 0, 0, 0), math.sqrt(0.5)
    return {
        "cruise": swim(8, attitude=level),
        "dive": swim(10, attitude=level, depth=1.0),
        "u-turn": swim(10, attitude=(0, 0, 0, 1)),
        "knife-edge": swim(8, attitude=(half, half, 0, 0)),
        "belly-up": swim(8, attitude=(0, 1, 0, 0)),
        "corkscrew": swim(10, p=math.pi / 3, pitch=0.0, heading=0.0),
    }
