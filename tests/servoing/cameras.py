"""Servos on pixels over a poster, which need no download. They are shared: don't change them."""

import functools

import numpy as np

from controllers import VisualServo
from mbrl.envs.poster import Poster

SAFE = [0.0, 0.0]
TARGET = 0.7, 0.35


def explored(env, steps=70, **settings):
    servo = VisualServo.from_env(env, **{"features": "pixels"} | settings)
    return servo.learn_dynamics(env, steps, progress=False)


@functools.cache
def pan_tilt():
    return explored(Poster())


def final_error(env, policy, seed=0):
    (observation, _), over = env.reset(seed=seed), False
    policy.reset()
    while not over:
        observation, _, _, over, info = env.step(policy(observation))
    return info["error"]


@functools.cache
def approach():
    """A few observations on the way to a goal."""
    env = Poster()
    env.reset(seed=1)
    return [env.step(np.array([0.1, -0.2]))[0] for _ in range(4)]


def actions(policy, observations=None):
    policy.reset()
    return np.array([policy(observation) for observation in observations or approach()])
