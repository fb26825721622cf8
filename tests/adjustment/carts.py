"""Carts whose right adjustment is known in closed form."""

import functools
from pathlib import Path

import gymnasium as gym
import numpy as np

import mbrl
from controllers import PolicyAdjustment, load
from tests.support import CART_POLE, Sled

SAVED = Path(__file__).parent.parent / "saved"


class Cart(Sled):
    """A sled that feels the force `gains` · action + `bias`, and has these action `limits`."""

    def __init__(self, gains=(1.0,), limits=((-6, 6),), bias=0.0, **sled):
        super().__init__(steps=40, **sled)
        self.gains, self.bias = gains, bias
        self.system_spec = mbrl.SystemSpec(
            ["x", "v"],
            {f"u{i}": pair for i, pair in enumerate(limits)},
            0.1,
            velocities={"x": "v"},
        )
        self.cost = mbrl.SaturatingCost(self.system_spec, {"x": 0.5}, 0.3)
        self.action_space = gym.spaces.Box(*np.array(limits, float).T, dtype=np.float64)

    def step(self, action):
        return super().step(np.full(len(action), np.dot(self.gains, action) + self.bias))


def spring(observation):
    """It moves a plain cart to 0.5."""
    return np.array([4 * (0.5 - observation[0]) - 2.5 * observation[1]])


@functools.cache
def source_episodes():
    return [mbrl.run_episode(Cart(), spring, seed=seed) for seed in range(3)]


def learner_for(cart, policy=spring, **settings):
    return PolicyAdjustment(cart.system_spec, policy, source_episodes(), **settings)


def adjusted_to(cart, trials=2, **settings):
    return learner_for(cart, **settings).learn(cart, trials, progress=False)


@functools.cache
def weak():
    """A learner for a motor of 0.4 the strength. It is shared, so don't change it."""
    return adjusted_to(Cart([0.4]))


def gap(cart, policy):
    """The furthest [m] that `policy` gets from the source's path."""
    path = mbrl.run_episode(cart, policy, seed=0).observations
    return abs(path - source_episodes()[0].observations)[:, 0].max()


@functools.cache
def swing_up():
    """A cart-pole's policy, as PILCO learned it, and episodes of it."""
    policy, env = load(SAVED / "swing-up-source.mbrl"), gym.make(CART_POLE)
    return policy, [mbrl.run_episode(env, policy, seed=seed) for seed in range(3)]
