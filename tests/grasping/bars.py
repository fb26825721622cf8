import gymnasium as gym
import numpy as np


class Bars(gym.Env):
    """Grasping with no physics: a bar lifts anywhere, but only its ends hold a push across it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    observation_space = gym.spaces.Dict(
        depth=gym.spaces.Box(0, 1, (32, 32)), held=gym.spaces.Box(0, 1, (1,))
    )
    action_space = gym.spaces.Box(-np.pi / 2, np.pi / 2, (6,), np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.held = np.exp(2j * np.pi * self.np_random.random()), False
        line = (np.arange(32) + 0.5) / 16 - 1
        own = (line + 1j * line[:, None]) / self.turn
        self.depth = np.where((abs(own.real) < 0.7) & (abs(own.imag) < 0.1), 0.5, 1)
        return self.observe(), {}

    def step(self, action):
        if self.held:
            lost = abs(action[4]) > 0.3 and self.along < 0.45
            return self.observe(), -float(lost), True, False, {}
        self.along = abs((complex(*action[:2]) / self.turn).real)
        self.held = abs((np.exp(1j * action[2]) / self.turn).imag) < 0.6
        return self.observe(), float(self.held), not self.held, False, {}

    def observe(self):
        return {"depth": self.depth.astype(np.float32), "held": np.float32([self.held])}

    def render(self):
        return np.uint8(255 * self.depth)[..., None].repeat(3, 2)


gym.register("Bars-v0", Bars)
