"""A cart-pole learns its swing-up on a short rail, behind a safety filter."""

import dataclasses

import gymnasium as gym
import numpy as np

import mbrl
from controllers import PILCO, SafetyFilter
from mbrl.pictures import BLUE, ORANGE, RED, figure

RAIL = 0.3  # [m] to either side

env = gym.make("mbrl/CartPoleSwingUp-v0")
spec = dataclasses.replace(env.unwrapped.system_spec, state_limits={"x": (-RAIL, RAIL)})
cost = mbrl.SaturatingCost(spec, {"x": 0.0, "theta": np.pi}, {"x": 0.25, "theta": 0.5})


def spring(state):
    """The first trial has no model to filter with, so this holds the cart near the middle."""
    return -40 * state[0] - 6 * state[1]


learner = PILCO(spec, cost, first_policy=spring, exploration=0.5)
policy = learner.explorer
for trial in range(3):
    learner.add(mbrl.run_episode(env, policy, seed=trial))
    print(learner.improve(progress=True))
    policy = SafetyFilter(learner.explorer, learner.model)

guarded = SafetyFilter(learner.policy, learner.model)
episodes = [*learner.episodes, mbrl.run_episode(env, guarded, seed=3)]
furthest = max(abs(episode.observations[:, 0]).max() for episode in episodes)
print(f"The cart never went further than {furthest:.3f} m.")

with figure("safe-learning.png", 8, 3.4) as canvas:
    columns = canvas.subplots(2, len(episodes), sharex=True, sharey="row").T
    titles = ["Trial 1", "Trial 2", "Trial 3", "The result"]
    for (top, bottom), episode, title in zip(columns, episodes, titles, strict=True):
        cart, _, angle, _ = episode.observations.T
        times = spec.dt * np.arange(len(cart))
        top.plot(times, cart, BLUE)
        top.hlines([-RAIL, RAIL], 0, times[-1], RED, "--")
        top.set(title=title, ylabel="cart [m]")
        bottom.plot(times, -np.cos(angle), ORANGE)
        bottom.set(xlabel="time [s]", ylabel="pole's height")
        top.label_outer()
        bottom.label_outer()
