"""PILCO with and without its adversary, under pushes that no trial has felt."""

import time

import gymnasium as gym
import numpy as np

from benchmarks.common import main, show
from controllers import PILCO

SHARE, EPISODES = 0.3, 20  # of the force limit; for each kind of push
TRIALS = {"CartPoleSwingUp": 2, "PendulumSwingUp": 3, "FurutaSwingUp": 2}


def pulses(times, rng):
    """Three shoves of 0.1 to 0.5 s, either way, at any time."""
    starts, lengths = rng.uniform(0, times[-1], (3, 1)), rng.uniform(0.1, 0.5, (3, 1))
    return (rng.choice([-1, 1], 3) @ ((starts < times) & (times < starts + lengths))).clip(-1, 1)


def sine(times, rng):
    return np.sin(2 * np.pi * (rng.uniform(0.3, 3) * times + rng.random()))


def steady(times, rng):
    """A load that comes in the episode's first half, and stays."""
    return rng.choice([-1, 1]) * (times > rng.uniform(0, times[-1] / 2))


def none(times, rng):
    return 0 * times


def failures(name, policy, push, seed):
    """The share of episodes that fail the plant's own test. Pushes act past the motor's limit."""
    plant, rng = gym.make(f"mbrl/{name}-v0").unwrapped, np.random.default_rng(seed)
    times, advance, failed = np.arange(plant.steps) * plant.system_spec.dt, plant.advance, 0
    plant.advance = lambda state, action: advance(state, action + next(forces))
    for episode in range(EPISODES):
        forces = iter(SHARE * plant.action_space.high * push(times, rng))
        observation, _ = plant.reset(seed=1000 + episode)
        policy.reset()
        for _ in times:
            observation, *_, info = plant.step(policy(observation))
        failed += not info["is_success"]
    return failed / EPISODES


def run(seed, name, adversary):
    env, started = gym.make(f"mbrl/{name}-v0"), time.process_time()
    learner = PILCO.from_env(env, seed=seed, adversary=adversary)
    learner.learn(env, TRIALS[name], progress=False)
    row = {"wait [CPU s]": (time.process_time() - started) / TRIALS[name]}
    pushes = none, pulses, sine, steady
    return row | {push.__name__: failures(name, learner.policy, push, seed) for push in pushes}


def pushes(bench):
    settings = {
        f"{name}, adversary {share}": {"name": name, "adversary": share}
        for name in list(TRIALS)[: 1 if bench.quick else None]
        for share in (0.0, SHARE)
    }
    table = bench.study("pushes", run, 3, settings).table
    table = table.groupby("setting")[["none", "pulses", "sine", "steady", "wait [CPU s]"]].mean()
    show("The share of episodes that fail, under each kind of push", table.reset_index())


if __name__ == "__main__":
    main("pushes", __doc__, [pushes])
