"""The torque-limited pendulum of the PILCO toolbox."""

import math
from typing import Any

from mbrl.core.errors import as_positive
from mbrl.envs.drawing import FORCE, Sketch
from mbrl.envs.swing_up import SwingUp
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec


class PendulumSwingUp(SwingUp):
    """A uniform rod on a motor too weak to lift it, in SI units. The state is (θ, θ̇).

    See `SwingUp` for the other arguments.
    """

    STEPS, ROUGH_SECONDS = 40, 6.0

    def __init__(
        self,
        mass: float = 1.0,
        length: float = 1.0,
        friction: float = 0.01,
        gravity: float = 9.81,
        max_torque: float = 2.5,
        dt: float = 0.1,
        steps: int | None = None,
        **common: Any,
    ) -> None:
        self.mass, self.length = as_positive("mass", mass), as_positive("length", length)
        self.friction = as_positive("friction", friction, or_zero=True)
        self.gravity = as_positive("gravity", gravity, or_zero=True)
        spec = SystemSpec(
            states=["theta", "theta_dot"],
            actions={"torque": (-max_torque, max_torque)},
            dt=dt,
            angles=["theta"],
            velocities={"theta": "theta_dot"},
        )
        super().__init__(spec, SaturatingCost(spec, {"theta": math.pi}, 0.5), steps, **common)

    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """⅓ m l² θ̈ = u − b θ̇ − ½ m g l sin θ."""
        angle, spin = state
        weight = self.mass * self.gravity * self.length * math.sin(angle) / 2
        return spin, 3 * (action[0] - self.friction * spin - weight) / (self.mass * self.length**2)

    def draw(self) -> Sketch:
        sketch, below = Sketch(self.length), -1.15 * self.length
        sketch.goal((0, self.length))
        sketch.line((0, below), (0.6 * self.length * self.effort, below), FORCE, 0.04)
        sketch.link((0, 0), self.length, self.state[0])
        return sketch
