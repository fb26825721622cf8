"""Small tasks that say nothing of themselves: a point with a goal, and a two-link arm."""

import gymnasium as gym
import numpy as np


def box(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)


class Point(gym.Env):
    """It is moved by position commands. A sparse reward's success ends the episode."""

    action_space = gym.spaces.Box(-1, 1, (2,), np.float64)

    def __init__(self, reward=lambda d, u: -d, keys=("place", "target"), steps=30, ends=0.0):
        self.reward, self.keys, self.steps, self.ends = reward, keys, steps, ends
        self.observation_space = gym.spaces.Dict({key: box(2) for key in (*keys, "twice")})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.t = np.zeros(2), self.np_random.uniform(-1, 1, 2), 0
        return self._seen(), {}

    def step(self, action):
        self.place, self.t = self.place + 0.15 * action, self.t + 1
        distance = np.linalg.norm(self.place - self.goal)
        over, info = self.t >= self.steps, {"is_success": distance < 0.1}
        return self._seen(), self.reward(distance, action), distance < self.ends, over, info

    def _seen(self):
        return {self.keys[0]: self.place, self.keys[1]: self.goal, "twice": 2 * self.place}


def tip(q):
    angles = np.cumsum(q, axis=-1)
    return np.stack([np.cos(angles) @ [0.5, 0.4], np.sin(angles) @ [0.5, 0.4]], -1)


class Arm(gym.Env):
    """Its target shows only in the fingertip's distance from it. Its elbow has a hard stop."""

    observation_space, action_space = box(7), gym.spaces.Box(-1, 1, (2,), np.float64)

    def __init__(self, steps=40, stop=np.inf):
        self.steps, self.stop = steps, stop

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.q, self.v, self.t = np.array([0.0, 1.0]), np.zeros(2), 0
        self.target = tip(self.np_random.uniform([-1.5, 0.7], [1.5, 2.2]))
        return self._seen(), {}

    def step(self, action):
        self.v, self.t = self.v + 0.05 * (30 * action - 4 * self.v), self.t + 1
        self.q = self.q + 0.05 * self.v
        if self.q[1] > self.stop:
            self.q[1], self.v[1] = self.stop, -0.5 * self.v[1]
        distance = np.linalg.norm(self.target - tip(self.q))
        reward, info = -distance - 0.05 * action @ action, {"is_success": distance < 0.06}
        return self._seen(), reward, False, self.t >= self.steps, info

    def _seen(self):
        return np.r_[self.q, self.target - tip(self.q), self.v, 0]
