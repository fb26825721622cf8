"""A Stable-Baselines3 policy moves to a heavier Pendulum-v1.

It needs the extra `baselines`, and a minute or two to train the source.
"""

import gymnasium as gym
from stable_baselines3 import SAC

import mbrl
from controllers import PolicyAdjustment, load

source, target = gym.make("Pendulum-v1"), gym.make("Pendulum-v1")
pendulum = target.unwrapped
pendulum.m, pendulum.max_torque = 3.0, 8.0  # from 1 kg and 2 N m
pendulum.action_space = gym.spaces.Box(-8.0, 8.0, (1,))

small = {"net_arch": [64, 64]}
model = SAC("MlpPolicy", source, 3e-3, tau=0.02, gamma=0.96, policy_kwargs=small, seed=0, verbose=1)
model.learn(total_timesteps=6000, log_interval=10)

episodes = [mbrl.run_episode(source, model, seed=seed) for seed in range(5)]
learner = PolicyAdjustment(mbrl.spec_of(target), model, episodes, seed=0)
learner.learn(target, trials=2)

learner.policy.save("adjusted.mbrl")
adjusted = load("adjusted.mbrl", source_policy=model)  # a foreign model is never stored

returns = {}
for name, env, policy in [
    ("Source", source, model),
    ("Unadjusted", target, model),
    ("Adjusted", target, adjusted),
]:
    returns[name] = mbrl.evaluate(env, policy, episodes=5)["return"]
    print(f"{name}: mean return {returns[name]:.0f}")
