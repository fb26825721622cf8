"""A cart-pole learns to swing up from scratch."""

import gymnasium as gym

import mbrl
from controllers import PILCO

env = gym.make("mbrl/CartPoleSwingUp-v0")
learner = PILCO.from_env(env, seed=0)
learner.learn(env, trials=2)

scores = mbrl.evaluate(env, learner.policy, episodes=20)
print(f"It swings up and balances in {scores['success']:.0%} of 20 episodes.")
learner.policy.save("swing_up.mbrl")
