"""gym-pusht with a goal image. Only the T's centre counts, and a unit is taken as 1 mm."""

import gymnasium as gym
import numpy as np


class PushT(gym.Env):
    def __init__(self, steps=50):
        from gym_pusht.envs import PushTEnv

        self.env, self.steps = PushTEnv(obs_type="pixels"), steps
        self.action_space, frame = self.env.action_space, self.env.observation_space
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.goal = 0, np.zeros(2)
        while not (np.abs(self.goal - 256) < 120).all():
            self._goal_image, self.goal = self._scatter()
        distance = 0
        while not 100 <= distance <= 200:
            image, place = self._scatter()
            distance = np.linalg.norm(place - self.goal) * (np.abs(place - 256) < 120).all()
        return self._observe(image)

    def step(self, action):
        self.time += 1
        observation, info = self._observe(self.env.step(np.asarray(action, float))[0])
        return observation, 0.0, False, self.time >= self.steps, info

    def _scatter(self):
        return self.env.reset(seed=int(self.np_random.integers(2**31)))[0], self._centre()

    def _centre(self):
        return np.array(self.env.block.local_to_world(self.env.block.center_of_gravity))

    def _observe(self, image):
        distance = np.linalg.norm(self._centre() - self.goal) / 1000
        info = {"distance": distance, "is_success": distance <= 0.02}
        return {"image": image, "goal": self._goal_image}, info
