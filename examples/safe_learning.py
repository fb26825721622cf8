"""A cart-pole learns its swing-up on a short rail, behind a safety filter."""

import dataclasses

import gymnasium as gym
import numpy as np

import mbrl
from controllers import PILCO, SafetyFilter
from mbrl.pictures import BLUE, ORANGE, RED, figure

RAIL = 0.4  # [m] to either side

env = gym.make("mbrl/CartPoleSwingUp-v0")
spec = dataclasses.replace(env.unwrapped.system_spec, state_limits={"x": (-RAIL, RAIL)})
cost = mbrl.SaturatingCost(spec, {"x": 0.0, "theta": np.pi}, {"x": 0.25, "theta": 0.5})


def spring(state):
    """The first trial has no model to filter with, so this holds the cart near the middle."""
    return -40 * state[0] - 6 * state[1]


learner = PILCO(spec, cost, first_policy=spring, exploration=0.5)
learner.learn(env, trials=1)

# From here on the filter guards the rail, whatever is behind it: even noise at full force.
noise = mbrl.Explorer(mbrl.FunctionPolicy(spec), size=1.0, seed=0)
for trial in (2, 3):
    guarded = SafetyFilter(noise if trial == 2 else learner.explorer, learner.model)
    learner.add(mbrl.run_episode(env, guarded, seed=trial))
    print(learner.improve(progress=True))

result = mbrl.run_episode(env, SafetyFilter(learner.policy, learner.model), seed=4)
titles = ["1. On a spring", "2. Noise, filtered", "3. Policy, filtered", "Result, filtered"]
episodes = [*learner.episodes, result]
furthest = max(abs(episode.observations[:, 0]).max() for episode in episodes)
print(f"The cart never went further than {furthest:.3f} m.")

with figure("safe-learning.png", 8, 3.4) as canvas:
    columns = canvas.subplots(2, 4, sharex=True, sharey="row").T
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
