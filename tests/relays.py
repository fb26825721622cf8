"""Small plants with discrete actions."""

import gymnasium as gym
import numpy as np

import mbrl


class Room(gym.Env):
    """A heater and a cooler, each on or off, are to keep 21 °C. Power costs too."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.left = self.np_random.uniform(14, 28), 40
        return np.array([self.heat]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.heat += 0.05 * (17 - self.heat) + 0.8 * action[0] - 0.6 * action[1]
        self.left -= 1
        reward = -abs(self.heat - 21) - 0.2 * action.sum()
        return np.array([self.heat]), reward, False, not self.left, {}


def thermostat(observation):
    return [observation[0] < 20.8, observation[0] > 22]


class Board(gym.Env):
    """Five places, of which the last ends the episode, and two actions that are numbered from 7.

    The clock cuts each episode off after three steps, far sooner than the values' horizon.
    """

    NEXT = np.array([[1, 0], [2, 0], [0, 3], [4, 1]])
    REWARD = np.array([[0.0, 0.3], [-1.0, 0.0], [0.5, 0.0], [5.0, 1.0]])
    action_space = gym.spaces.Discrete(2, start=7)

    def __init__(self, one_hot=False):
        self.seen = np.eye(5) if one_hot else np.arange(5)
        self.observation_space = (
            gym.spaces.Box(0, 1, (5,), float) if one_hot else gym.spaces.Discrete(5)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.integers(4), 3
        return self.seen[self.place], {}

    def step(self, action):
        move = self.place, action - 7
        self.place, self.left = self.NEXT[move], self.left - 1
        return self.seen[self.place], self.REWARD[move], self.place == 4, not self.left, {}

    def exact_values(self, discount):
        """(4, 2), by value iteration on the tables."""
        values = np.zeros((5, 2))
        for _ in range(1000):
            values[:4] = self.REWARD + discount * values.max(1)[self.NEXT]
        return values[:4]


def random_episodes(env, count):
    idle = mbrl.FunctionPolicy(mbrl.spec_of(env))
    return [mbrl.run_episode(env, mbrl.Explorer(idle, 0.7, i, 0), seed=i) for i in range(count)]
