"""The Furuta pendulum: a pole at the end of an arm that turns in the horizontal plane."""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from mbrl.core.errors import as_positive
from mbrl.envs.drawing import CART, FAINT, INK, Point, Sketch
from mbrl.envs.swing_up import SwingUp
from mbrl.system.actuators import Limits
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec


class FurutaSwingUp(SwingUp):
    """Two uniform rods the size of a desktop rig, in SI units. The state is (α, α̇, θ, θ̇).

    α is the arm's angle and θ the pole's. See `SwingUp` for the other arguments.
    """

    STEPS, ROUGH_SECONDS = 120, 4.0
    ROUGH_LIMITS: ClassVar[Limits] = {"alpha": (-2.0, 2.0)}

    def __init__(
        self,
        arm_mass: float = 0.095,
        arm_length: float = 0.085,
        arm_friction: float = 5e-4,
        pole_mass: float = 0.024,
        pole_length: float = 0.129,
        pole_friction: float = 5e-6,
        gravity: float = 9.81,
        max_torque: float = 0.025,
        dt: float = 0.025,
        steps: int | None = None,
        **common: Any,
    ) -> None:
        self.arm_mass = as_positive("arm_mass", arm_mass)
        self.arm_length = as_positive("arm_length", arm_length)
        self.arm_friction = as_positive("arm_friction", arm_friction, or_zero=True)
        self.pole_mass = as_positive("pole_mass", pole_mass)
        self.pole_length = as_positive("pole_length", pole_length)
        self.pole_friction = as_positive("pole_friction", pole_friction, or_zero=True)
        self.gravity = as_positive("gravity", gravity, or_zero=True)
        spec = SystemSpec(
            states=["alpha", "alpha_dot", "theta", "theta_dot"],
            actions={"torque": (-max_torque, max_torque)},
            dt=dt,
            angles=["alpha", "theta"],
            velocities={"alpha": "alpha_dot", "theta": "theta_dot"},
        )
        cost = SaturatingCost(spec, {"alpha": 0, "theta": math.pi}, {"alpha": 1.0, "theta": 0.5})
        super().__init__(spec, cost, steps, **common)

    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """With the arm's inertia A (the pole's mass at its end included), the pole's inertia P,
        and c = ½ m l r for the pole's mass m and length l, and the arm's length r:

        (A + P sin²θ) α̈ + c cos θ θ̈ = u − b α̇ − 2 P sin θ cos θ α̇ θ̇ + c sin θ θ̇²
        c cos θ α̈ + P θ̈ = P sin θ cos θ α̇² − ½ m g l sin θ − b′ θ̇
        """
        _, turn, angle, spin = state
        sin, cos, moment = math.sin(angle), math.cos(angle), self.pole_mass * self.pole_length / 2
        pole, c = self.pole_mass * self.pole_length**2 / 3, moment * self.arm_length
        arm = (self.arm_mass / 3 + self.pole_mass) * self.arm_length**2 + pole * sin**2
        on_arm = (
            action[0] - self.arm_friction * turn + sin * spin * (c * spin - 2 * pole * cos * turn)
        )
        on_pole = sin * (pole * cos * turn**2 - moment * self.gravity) - self.pole_friction * spin
        on_pole += sum(action[1:])
        determinant = arm * pole - (c * cos) ** 2
        arm_gain = (pole * on_arm - c * cos * on_pole) / determinant
        return turn, arm_gain, spin, (arm * on_pole - c * cos * on_arm) / determinant

    def loads(self) -> list[float]:
        return [self.pole_mass * self.gravity * self.pole_length / 2]

    def draw(self) -> Sketch:
        def seen(sideways: float, towards: float, up: float) -> Point:
            return sideways, 0.95 * up - 0.3 * towards  # from the front and a little above

        r, length, (turn, _, angle, _) = self.arm_length, self.pole_length, self.state
        sketch = Sketch(length + 0.3 * r)
        ring = [seen(r * np.sin(a), r * np.cos(a), 0) for a in np.linspace(0, 2 * np.pi, 41)]
        for start, end in itertools.pairwise(ring):
            sketch.line(start, end, FAINT, 0.015)
        sketch.line((0, 0), (0, -length), FAINT, 0.12)
        for stop in self.stops:
            foot = r * np.sin(stop), r * np.cos(stop)
            sketch.line(seen(*foot, 0), seen(*foot, 0.1 * length), INK, 0.05)
        sketch.goal(seen(0, r, length))
        joint = r * np.array([np.sin(turn), np.cos(turn)])
        along = np.array([np.cos(turn), -np.sin(turn)])
        tip = joint + length * np.sin(angle) * along
        sketch.line((0, 0), seen(joint[0], joint[1], 0), CART, 0.08)
        sketch.rod(seen(joint[0], joint[1], 0), seen(tip[0], tip[1], -length * np.cos(angle)))
        return sketch
