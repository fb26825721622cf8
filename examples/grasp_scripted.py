"""Grasps are learned against a scripted adversary, and tested under other pushes.

It needs the extra `bullet`.
"""

import gymnasium as gym
import numpy as np

from controllers import GraspLearner
from controllers.grasping import evaluate_grasps
from controllers.grasping.plots import plot_attempts


def prise(observation, grasp):
    """Push across the pads, towards the side on which most of the object lies."""
    right, down, angle = grasp
    rows, columns = np.nonzero(observation["height"] > 0.005)
    middle = (np.array([columns.mean(), rows.mean()]) + 0.5) / len(observation["height"]) * 2 - 1
    across = (middle - [right, down]) @ [-np.sin(angle), np.cos(angle)]
    return "towards" if across > 0 else "away"


env = gym.make("mbrl/Grasping-v0")
learner = GraspLearner.from_env(env, adversary=prise, seed=0)
learner.learn(env, 300)
print(evaluate_grasps(env, learner.policy, attempts=50))
plot_attempts("attempts.png", learner)
learner.policy.save("grasps.mbrl")
