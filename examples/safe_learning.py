"""A cart-pole learns its swing-up without leaving a short rail."""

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

learner = PILCO(spec, cost).learn(env, trials=2)  # the spec's limits are all that it needs

# A safety filter keeps the rail for any other policy: here, noise at full force.
noise = mbrl.Explorer(mbrl.FunctionPolicy(spec), size=1.0, seed=0)
filtered = mbrl.run_episode(env, SafetyFilter(noise, learner.model), seed=3)

result = mbrl.run_episode(env, learner.policy, seed=4)
titles = ["1. Exploring", "2. First policy", "Result", "Noise, filtered"]
episodes = [*learner.episodes, result, filtered]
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
