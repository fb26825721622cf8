"""The cart double pendulum of the PILCO toolbox."""

import math
from typing import Any, ClassVar

import numpy as np

from mbrl.core.errors import as_positive
from mbrl.envs.drawing import Sketch
from mbrl.envs.swing_up import SwingUp
from mbrl.system.actuators import Limits
from mbrl.system.costs import SaturatingCost
from mbrl.system.spec import SystemSpec


class CartDoublePendulumSwingUp(SwingUp):
    """Two uniform rods on a cart, in SI units. The state is (x, ẋ, θ₁, θ̇₁, θ₂, θ̇₂).

    Both angles are measured from hanging down, and so a rough rig's pivot friction is against the
    cart on both rods. See `SwingUp` for the other arguments.
    """

    STEPS, ROUGH_SECONDS = 100, 6.0
    ROUGH_LIMITS: ClassVar[Limits] = {"x": (-1.5, 1.5)}

    def __init__(
        self,
        cart_mass: float = 0.5,
        inner_mass: float = 0.5,
        outer_mass: float = 0.5,
        inner_length: float = 0.6,
        outer_length: float = 0.6,
        cart_friction: float = 0.1,
        gravity: float = 9.81,
        max_force: float = 20.0,
        dt: float = 0.05,
        steps: int | None = None,
        **common: Any,
    ) -> None:
        self.cart_mass = as_positive("cart_mass", cart_mass)
        self.masses = as_positive("inner_mass", inner_mass), as_positive("outer_mass", outer_mass)
        self.lengths = (
            as_positive("inner_length", inner_length),
            as_positive("outer_length", outer_length),
        )
        self.cart_friction = as_positive("cart_friction", cart_friction, or_zero=True)
        self.gravity = as_positive("gravity", gravity, or_zero=True)
        spec = SystemSpec(
            states=["x", "x_dot", "theta1", "theta1_dot", "theta2", "theta2_dot"],
            actions={"force": (-max_force, max_force)},
            dt=dt,
            angles=["theta1", "theta2"],
            velocities={"x": "x_dot", "theta1": "theta1_dot", "theta2": "theta2_dot"},
        )
        # Each error alone, at its width, moves the tip by 0.5 m.
        width = {"x": 0.5, "theta1": 0.5 / inner_length, "theta2": 0.5 / outer_length}
        cost = SaturatingCost(spec, {"x": 0, "theta1": math.pi, "theta2": math.pi}, width)
        super().__init__(spec, cost, steps, **common)

    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """Lagrange's equations, with h₁ = (½ m₁ + m₂) l₁, h₂ = ½ m₂ l₂ and δ = θ₁ − θ₂."""
        _, speed, inner, inner_spin, outer, outer_spin = state
        (m1, m2), (l1, l2), g = self.masses, self.lengths, self.gravity
        h1, h2 = (m1 / 2 + m2) * l1, m2 * l2 / 2
        sin1, cos1, sin2, cos2 = math.sin(inner), math.cos(inner), math.sin(outer), math.cos(outer)
        across, along = h2 * l1 * math.sin(inner - outer), h2 * l1 * math.cos(inner - outer)
        inertia = [
            [self.cart_mass + m1 + m2, h1 * cos1, h2 * cos2],
            [h1 * cos1, (m1 / 3 + m2) * l1**2, along],
            [h2 * cos2, along, m2 * l2**2 / 3],
        ]
        swing = h1 * inner_spin**2 * sin1 + h2 * outer_spin**2 * sin2
        on_inner, on_outer = action[1:] or (0.0, 0.0)
        forces = [
            action[0] - self.cart_friction * speed + swing,
            on_inner - h1 * g * sin1 - across * outer_spin**2,
            on_outer - h2 * g * sin2 + across * inner_spin**2,
        ]
        cart, first, second = np.linalg.solve(inertia, forces).tolist()
        return speed, cart, inner_spin, first, outer_spin, second

    def loads(self) -> list[float]:
        (m1, m2), (l1, l2) = self.masses, self.lengths
        return [(m1 / 2 + m2) * l1 * self.gravity, m2 * l2 / 2 * self.gravity]

    def draw(self) -> Sketch:
        sketch = Sketch.of_cart(sum(self.lengths), self.state[0], self.effort, self.stops)
        elbow = sketch.link((self.state[0], 0), self.lengths[0], self.state[2])
        sketch.link(elbow, self.lengths[1], self.state[4])
        return sketch
