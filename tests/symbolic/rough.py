"""A rough cart-pole, and its model."""

import functools

import gymnasium as gym
import numpy as np

import mbrl


def rough_cart_pole():
    rough = mbrl.Roughness(delay=2, lag=0.02, state_limits={"x": (-2, 2), "theta_dot": (-30, 30)})
    return gym.make("mbrl/RoughCartPoleSwingUp-v0", rough=rough, steps=300)


@functools.cache
def rough_model():
    env, time = rough_cart_pole(), iter(np.arange(300) / 100)
    episode = mbrl.run_episode(
        env, lambda _: 2 * np.cos(np.array([5, 13, 31]) * next(time)).sum(), seed=0
    )
    return mbrl.Dynamics(mbrl.spec_of(env)).fit(episode)
