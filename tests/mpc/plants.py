"""Small plants and their fitted models, which the MPC and export tests share."""

import functools
import math

import gymnasium as gym
import numpy as np

import mbrl

DT = 0.1
A, B = np.array([[1, DT], [0, 0.98]]), np.array([[DT**2 / 2], [DT]])
SLED = mbrl.SystemSpec(["x", "v"], {"force": (-5.0, 5.0)}, DT)
COST = mbrl.QuadraticCost(SLED, {"x": 0.0}, {"x": 10.0, "v": 1.0, "force": 0.1})


def drive(policy, start, steps, *, load=0.0, noise=0.0, delay=0, seed=0):
    """The sled's true states (steps + 1, 2), the actions, and the policy's statuses."""
    rng, states, actions, statuses = np.random.default_rng(seed), [np.array(start, float)], [], []
    getattr(policy, "reset", lambda: None)()
    for t in range(steps):
        actions.append(policy(states[-1] + noise * rng.standard_normal(2)))
        statuses.append(getattr(policy, "status", None))
        felt = actions[t - delay] if t >= delay else np.zeros(1)
        states.append(A @ states[-1] + B @ (felt + load))
    return np.array(states), np.array(actions), statuses


def sled_episode(steps=150, noise=0.0, seed=0, **plant):
    rng = np.random.default_rng(seed)
    states, actions, _ = drive(
        lambda x: np.clip(rng.uniform(-5, 5, 1) - x[0] - 0.3 * x[1], -5, 5), [0, 0], steps, **plant
    )
    return mbrl.Episode(states + noise * rng.standard_normal(states.shape), actions)


@functools.cache
def sled_model(noise=0.0, delay=0):
    model = mbrl.Dynamics(SLED, mbrl.LinearRegressor(), mbrl.Memory(SLED, actions=delay))
    return model.fit(sled_episode(400, noise, delay=delay))


@functools.cache
def pendulum_episodes():
    """Short ones, from every angle."""
    env, rng, episodes = gym.make("mbrl/PendulumSwingUp-v0").unwrapped, np.random.default_rng(0), []
    for angle in np.linspace(-math.pi, math.pi, 16):
        states, actions = [np.array([angle, rng.uniform(-5, 5)])], rng.uniform(-2.5, 2.5, (5, 1))
        for action in actions:
            states.append(env.advance(states[-1], action))
        episodes.append(mbrl.Episode(states + rng.normal(0, 0.003, (6, 2)), actions))
    return episodes


@functools.cache
def pendulum():
    """The swing-up's environment, and a GP of it."""
    env = gym.make("mbrl/PendulumSwingUp-v0").unwrapped
    spec = env.system_spec
    return env, mbrl.Dynamics(spec, memory=mbrl.Memory(spec)).fit(pendulum_episodes())
