"""The cart-pole swing-up in PyBullet, with the friction that the equations leave out."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.core.errors import Array, as_count, as_positive
from mbrl.envs.bullet.robot import Robot
from mbrl.envs.bullet.world import World
from mbrl.envs.cart_pole import CartPoleSwingUp
from mbrl.envs.drawing import SIZE
from mbrl.envs.graphics.camera import Camera

URDF = Path(__file__).with_suffix(".urdf")  # with a rod of 1 m


class BulletCartPoleSwingUp(CartPoleSwingUp):
    """The task of `CartPoleSwingUp`, which takes the other arguments, under PyBullet's physics.

    Args:
        motor_gain: the force on the cart for an action of 1 [N].
        dry_friction: on the cart [N].
        pole_friction: viscous, in the hinge [N m s/rad].
        substeps: of the simulation in a control period.
    """

    def __init__(
        self,
        motor_gain: float = 1.0,
        dry_friction: float = 0.0,
        pole_friction: float = 0.0,
        substeps: int = 50,
        **plant: Any,
    ) -> None:
        super().__init__(**plant)
        self.motor_gain = as_positive("motor_gain", motor_gain)
        self.substeps = as_count("substeps", substeps)
        self.world = World()
        self.world.setGravity(0, 0, -self.gravity)
        self.robot = Robot(self.world, str(URDF), scale=self.pole_length)
        self.robot.set_inertia(0, self.cart_mass, np.ones(3))  # the cart never turns
        self.robot.set_inertia(
            1, self.pole_mass, np.full(3, self.pole_mass * self.pole_length**2 / 12)
        )
        self.robot.set_friction(
            dry=[as_positive("dry_friction", dry_friction, or_zero=True), 0],
            viscous=[self.cart_friction, as_positive("pole_friction", pole_friction, or_zero=True)],
        )
        if self.rig:
            self.robot.set_stops(self.rig.stops)

    def advance(self, state: Array, action: Array) -> Array:
        self.robot.place(state[::2], state[1::2])
        self.robot.drive(np.append(self.motor_gain * action, 0), self.system_spec.dt, self.substeps)
        return self.robot.read().T.ravel()

    def slide(
        self, x: list[float], torques: list[float], friction: list[float], h: float
    ) -> tuple[list[float], bool]:
        self.robot.place(x[::2], x[1::2])
        substeps = math.ceil(self.substeps * h / self.system_spec.dt)
        self.robot.drive(np.array([self.motor_gain * torques[0], 0]), h, substeps, friction)
        return self.robot.read().T.ravel().tolist(), self.robot.at_stop()

    def picture(self) -> np.ndarray:
        x, length = self.state[0], self.pole_length
        self.robot.place(self.state[::2])
        centre = np.array([x - np.clip(x, -1.5 * length, 1.5 * length), 0, 0])  # follow a runaway
        camera = Camera.looking_at(centre, centre + length * np.array([0.8, -6, 1]), fov=25)
        return self.world.render(camera, *SIZE, lightDirection=[1, -3, 2])

    def close(self) -> None:
        self.world.close()
