"""A 7-joint arm picks up 3 kg that its controller knows nothing of. It needs the extra `bullet`."""

import gymnasium as gym

import mbrl
from controllers import PolicyAdjustment

empty = gym.make("mbrl/ArmTracking-v0")
loaded = gym.make("mbrl/ArmTracking-v0", payload=3.0)
controller = empty.unwrapped.controller  # a plain function: computed torque, for the empty arm
episodes = [mbrl.run_episode(empty, controller, seed=seed) for seed in range(3)]

learner = PolicyAdjustment(mbrl.spec_of(loaded), controller, episodes, seed=0)
learner.learn(loaded, trials=3)

errors = {}
for name, env, policy in [
    ("Empty", empty, controller),
    ("Loaded", loaded, controller),
    ("Loaded and adjusted", loaded, learner.policy),
]:
    errors[name] = -1000 * mbrl.run_episode(env, policy, seed=10).rewards.mean()
    print(f"{name}: the flange is {errors[name]:.1f} mm from its path.")
