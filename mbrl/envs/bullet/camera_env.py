"""What the camera environments share: their spaces, their goal image and their simulation."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, NotReadyError, as_array, as_count
from mbrl.envs.bullet.world import World
from mbrl.envs.drawing import check_render_mode


class CameraEnv(gym.Env, ABC):
    """Observes {"image", "goal"}, each (size, size, 3) uint8. The reward is the negative cost.

    Args:
        reaches: each action's name, and its limit in either direction.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    dt: ClassVar[float] = 0.1
    steps: int

    def __init__(self, reaches: dict[str, float], size: int, render_mode: str | None) -> None:
        check_render_mode(render_mode)
        self.size, self.render_mode = as_count("size", size, 16), render_mode
        frame = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)
        self.action_names, self._reach = list(reaches), np.array([*reaches.values()], np.float32)
        self.action_space = gym.spaces.Box(-self._reach, self._reach)
        self.world = World()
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

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        if not self._frames:
            raise NotReadyError("Call `reset` before `step`.")
        action = as_array("The action", action, self._reach.shape)
        self.time += 1
        cost, failed = self._move(np.clip(action, -self._reach, self._reach))
        if failed:  # giving up early must not pay
            cost *= max(self.steps - self.time, 0) + 1
        return self._observe(), -cost, failed, self.time >= self.steps, self._truth()

    def render(self) -> Any:
        """The image, and the goal to its right."""
        return (
            np.hstack([self._frames["image"], self._frames["goal"]]) if self.render_mode else None
        )

    def close(self) -> None:
        self.world.close()

    def _observe(self) -> dict[str, np.ndarray]:
        self._frames["image"] = self._look()
        return {key: frame.copy() for key, frame in self._frames.items()}
