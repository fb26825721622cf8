"""Pairs of a source robot and a target that differs from it, for policy adjustment."""

import dataclasses
from collections.abc import Callable
from functools import partial

import gymnasium as gym

from mbrl.envs.cart_pole import CartPoleSwingUp as CartPole


@dataclasses.dataclass(frozen=True)
class Pair:
    source: Callable[[], gym.Env]
    target: Callable[[], gym.Env]
    with_cost: bool = False


def cart_pole(with_cost=False, max_force=60, **plant):
    return Pair(CartPole, partial(CartPole, max_force=max_force, **plant), with_cost)


def fast_cart_pole():
    return CartPole(dt=0.01, steps=300)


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
