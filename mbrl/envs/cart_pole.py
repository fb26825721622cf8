"""The cart-pole swing-up, as in MC-PILCO's benchmark (Amadio et al., arXiv 2101.12115)."""

import math
from typing import Any, ClassVar

from mbrl.core.errors import Array, as_positive
from mbrl.envs.drawing import Sketch
from mbrl.envs.swing_up import SwingUp
from mbrl.system.actuators import Limits
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec


class CartPoleSwingUp(SwingUp):
    """A uniform rod on a cart, in SI units. The state is (x, ẋ, θ, θ̇), and θ = 0 hangs down.

    Success also needs the cart within 0.1 m of 0. See `SwingUp` for the other arguments.
    """

    STEPS, ROUGH_SECONDS = 60, 4.0
    ROUGH_LIMITS: ClassVar[Limits] = {"x": (-0.6, 0.6)}

    def __init__(
        self,
        cart_mass: float = 0.5,
        pole_mass: float = 0.5,
        pole_length: float = 0.5,
        cart_friction: float = 0.1,
        gravity: float = 9.81,
        max_force: float = 10.0,
        dt: float = 0.05,
        steps: int | None = None,
        **common: Any,
    ) -> None:
        self.cart_mass = as_positive("cart_mass", cart_mass)
        self.pole_mass = as_positive("pole_mass", pole_mass)
        self.pole_length = as_positive("pole_length", pole_length)
        self.cart_friction = as_positive("cart_friction", cart_friction, or_zero=True)
        self.gravity = as_positive("gravity", gravity, or_zero=True)
        spec = SystemSpec(
            states=["x", "x_dot", "theta", "theta_dot"],
            actions={"force": (-max_force, max_force)},
            dt=dt,
            angles=["theta"],
            velocities={"x": "x_dot", "theta": "theta_dot"},
        )
        # Either error alone, at its width, moves the tip by half the pole's length.
        cost = SaturatingCost(
            spec, {"x": 0, "theta": math.pi}, {"x": pole_length / 2, "theta": 0.5}
        )
        super().__init__(spec, cost, steps, **common)

    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """Solves, with masses M and m, the length l, the friction b and the hinge's torque τ:

        (M + m) ẍ + ½ m l cos θ θ̈ = u − b ẋ + ½ m l θ̇² sin θ
        ½ cos θ ẍ + ⅓ l θ̈ = τ / (m l) − ½ g sin θ
        """
        _, speed, angle, spin = state
        sin, cos, m, length = math.sin(angle), math.cos(angle), self.pole_mass, self.pole_length
        force = action[0] - self.cart_friction * speed + m * length * spin**2 * sin / 2
        hinge = 3 * sum(action[1:]) / (m * length**2)
        force -= m * length * cos * hinge / 2
        cart = (force + 0.75 * m * self.gravity * sin * cos) / (
            self.cart_mass + m - 0.75 * m * cos**2
        )
        return speed, cart, spin, hinge - 1.5 * (self.gravity * sin + cart * cos) / length

    def loads(self) -> list[float]:
        return [self.pole_mass * self.gravity * self.pole_length / 2]

    def at_goal(self, state: Array) -> bool:
        return super().at_goal(state) and bool(abs(state[0]) < 0.1)

    def draw(self) -> Sketch:
        sketch = Sketch.of_cart(self.pole_length, self.state[0], self.effort, self.stops)
        sketch.link((self.state[0], 0), self.pole_length, self.state[2])
        return sketch
