"""What the camera environments share: their spaces and their goal image."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, NotReadyError, as_count
from mbrl.envs.base import Outcome, Simulation
from mbrl.envs.bullet.world import World


class CameraEnv(Simulation):
    """Observes {"image", "goal"}, each (size, size, 3) uint8. The reward is the negative cost.

    Args:
        reaches: each action's name, and its limit in either direction.
    """

    dt: ClassVar[float] = 0.1
    steps: int
    world: World

    def __init__(self, reaches: dict[str, float], size: int, render_mode: str | None) -> None:
        super().__init__(self.dt, render_mode)
        self.size = as_count("size", size, 16)
        frame = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)
        self.action_names, reach = list(reaches), np.array([*reaches.values()], np.float32)
        self.action_space = gym.spaces.Box(-reach, reach)
        self.time = 0  # [steps]
        self._frames: dict[str, np.ndarray] = {}

    @abstractmethod
    def _begin(self) -> np.ndarray:
        """Set up an episode from `np_random`, and return its goal image."""

    @abstractmethod
    def _move(self, action: Array) -> tuple[float, bool]:
        """Advance by `dt`, to `time`. Returns the step's cost, and whether the episode failed."""

    @abstractmethod
    def _look(self) -> np.ndarray:
        """The camera's image."""

    @abstractmethod
    def _truth(self) -> dict[str, Any]:
        """The `info` of a step: what no camera knows, for judging and for baselines."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self._frames = {"goal": self._begin()}
        return self._observe(), self._truth()

    def step(self, action: Any) -> Outcome:
        if not self._frames:
            raise NotReadyError("Call `reset` before `step`.")
        action = self._clipped(action)
        self.time += 1
        cost, failed = self._move(action)
        if failed:  # giving up early must not pay
            cost *= max(self.steps - self.time, 0) + 1
        return self._observe(), -cost, failed, self.time >= self.steps, self._truth()

    def picture(self) -> np.ndarray:
        """The image, and the goal to its right."""
        return np.hstack([self._frames["image"], self._frames["goal"]])

    def close(self) -> None:
        self.world.close()

    def _observe(self) -> dict[str, np.ndarray]:
        self._frames["image"] = self._look()
        return {key: frame.copy() for key, frame in self._frames.items()}
