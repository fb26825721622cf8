"""Pairs of a source robot and a target that differs from it, for policy adjustment."""

import dataclasses
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks import plants
from mbrl.envs.cart_pole import CartPoleSwingUp as CartPole
from mbrl.envs.furuta import FurutaSwingUp as Furuta
from mbrl.envs.pendulum import PendulumSwingUp as Pendulum


@dataclasses.dataclass(frozen=True)
class Pair:
    source: Callable[[], gym.Env]
    target: Callable[[], gym.Env]
    with_cost: bool = False


class Motor(gym.Wrapper):
    """Puts a motor between the actions, which have these `limits`, and the plant.

    Args:
        law: from an action, and the plant's true state, to the plant's own action.
        lag: the share of the last step's output that lingers.
        delay: [steps] before an action arrives.
    """

    def __init__(self, make, limits, law, lag=0.0, delay=0):
        super().__init__(make())
        self.law, self.lag, self.delay = law, lag, delay
        actions = {f"u{i}": pair for i, pair in enumerate(limits)}
        self.system_spec = dataclasses.replace(self.env.system_spec, actions=actions)
        self.action_space = gym.spaces.Box(*np.array(limits, float).T, dtype=np.float64)

    def reset(self, **options):
        self.output, self.queue = 0.0, [np.zeros(1)] * self.delay
        return self.env.reset(**options)

    def step(self, action):
        self.queue.append(np.atleast_1d(self.law(action, self.env.state)))
        self.output = self.lag * self.output + (1 - self.lag) * self.queue.pop(0)
        return self.env.step(self.output)


def cart_pole(with_cost=False, max_force=60, **plant):
    return Pair(CartPole, partial(CartPole, max_force=max_force, **plant), with_cost)


def motor(limits, law, **timing):
    return Pair(CartPole, partial(Motor, partial(CartPole, max_force=200), limits, law, **timing))


def fast_cart_pole():
    return CartPole(dt=0.01, steps=300)


class LoadedArm(plants.Arm):
    spec_arguments = plants.Arm.spec_arguments | {"actions": {"a": (-20, 25), "b": (-8, 9)}}

    def rate(self, x, u):
        """A weight in the hand, and weaker motors."""
        weight = 1.5 * np.sin(x[0] + x[1])
        return super().rate(x, 0.7 * u - [weight + 1.5 * np.sin(x[0]), weight])


class SwappedArm(plants.Arm):
    spec_arguments = plants.Arm.spec_arguments | {"actions": {"a": (-10, 10), "b": (-10, 10)}}

    def rate(self, x, u):
        return super().rate(x, u[::-1])


MASSES = {f"{k:g}× pole mass": cart_pole(pole_mass=0.5 * k) for k in (1.5, 2, 3, 5)}
BULLET = Pair(
    CartPole,
    partial(
        gym.make,
        "mbrl/BulletCartPoleSwingUp-v0",
        cart_mass=0.8,
        pole_mass=0.8,
        cart_friction=0.5,
        dry_friction=0.8,
        pole_friction=0.002,
        motor_gain=0.7,
        max_force=60,
    ),
)
LONG_POLE = {
    "1.6× pole length, with a cost": cart_pole(True, 20, pole_length=0.8),
    "1.6× pole length": cart_pole(False, 20, pole_length=0.8),
}
ROUGH = {
    "rough at 20 Hz": Pair(CartPole, partial(CartPole, rough=True)),
    "rough at 100 Hz": Pair(fast_cart_pole, partial(gym.make, "mbrl/RoughCartPoleSwingUp-v0")),
}
OTHERS = {
    "the source itself": Pair(CartPole, CartPole),
    "4× cart mass": cart_pole(cart_mass=2.0),
    "0.3× both masses": cart_pole(max_force=10, cart_mass=0.15, pole_mass=0.15),
    "40× cart friction": cart_pole(cart_friction=4.0),
    "motor at 0.35×": motor([(-60, 60)], lambda u, x: 0.35 * u),
    "motor reversed, in mA": motor([(-3000, 3000)], lambda u, x: -u / 100),
    "motor in percent, off at 50": motor([(0, 100)], lambda u, x: 0.5 * (u - 50)),
    "motor with back-EMF and a bias": motor([(-48, 48)], lambda u, x: 0.8 * u - 3 * x[1] + 2),
    "motor with a dead band": motor([(-30, 30)], lambda u, x: u - u.clip(-1.5, 1.5)),
    "motor that saturates": motor([(-30, 30)], lambda u, x: 14 * np.tanh(u / 20)),
    "motor that lags": motor([(-30, 30)], lambda u, x: u, lag=0.4),
    "motor a step late": motor([(-30, 30)], lambda u, x: u, delay=1),
    "two unlike motors": motor([(-15, 15), (-40, 40)], lambda u, x: u[0] - 0.3 * u[1]),
    "0.6× pole length, with a cost": cart_pole(True, 20, pole_length=0.3),
    "3× pole mass at ±10 N, with a cost": cart_pole(True, 10, pole_mass=1.5),
    "pendulum, 2× mass and friction": Pair(
        Pendulum, partial(Pendulum, mass=2, friction=0.3, max_torque=10)
    ),
    "two-link arm, loaded": Pair(plants.Arm, LoadedArm),
    "two-link arm, motors swapped": Pair(plants.Arm, SwappedArm),
    "Furuta, 2× masses": Pair(
        Furuta, partial(Furuta, arm_mass=0.19, pole_mass=0.048, max_torque=0.08)
    ),
}
