"""A maze is learned from the goal outwards, stopped halfway, and carried on from its checkpoint."""

import gymnasium as gym

import mbrl
from controllers import QLearner, load

env = mbrl.Curriculum(gym.make("mbrl/Maze-v0"), "progress")
QLearner.from_env(env, imagine=False, seed=0).learn(env, 20, checkpoint="maze.mbrl")

env = mbrl.Curriculum(gym.make("mbrl/Maze-v0"), "progress")  # the level comes with the learner
learner = load("maze.mbrl").learn(env, 30)
print(mbrl.history_table(learner.history)[["trial", "steps", "difficulty", "solved"]][::5])
print("At full difficulty:", mbrl.evaluate(env, learner.policy))
