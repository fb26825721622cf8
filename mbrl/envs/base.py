"""What the built-in environments share."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError, as_array, as_count
from mbrl.envs.drawing import Sketch
from mbrl.system.costs import GoalCost
from mbrl.system.spec import SystemSpec

Outcome = tuple[Any, float, bool, bool, dict[str, Any]]
"""Of a step: the observation, the reward, terminated, truncated and the info."""


class Simulation(gym.Env, ABC):
    """An environment that renders into arrays, `dt` [s] apart, and opens no window."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, dt: float, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.render_mode, self.metadata = render_mode, {**self.metadata, "render_fps": 1 / dt}

    @abstractmethod
    def picture(self) -> np.ndarray:
        """The present state, (height, width, 3) uint8."""

    def render(self) -> Any:
        return None if self.render_mode is None else self.picture()

    def _clipped(self, action: Any) -> Array:
        box: Any = self.action_space
        return as_array("The action", np.ravel(action), box.shape).clip(box.low, box.high)


class Plant(Simulation):
    """A plant with a spec, whose reward is minus `cost`.

    `info` holds the true `state` and, at the end, `is_success`: whether the plant was `at_goal`
    throughout the last second.

    Args:
        observed: the length of an observation.

    Attributes:
        system_spec, cost: what `PILCO.from_env` takes. (`spec` is gymnasium's own.)
    """

    state: Array

    def __init__(
        self, spec: SystemSpec, cost: GoalCost, steps: int, observed: int, render_mode: str | None
    ) -> None:
        super().__init__(spec.dt, render_mode)
        self.system_spec, self.cost, self.steps = spec, cost, as_count("steps", steps)
        self.action_space = gym.spaces.Box(
            spec.actuators.low, spec.actuators.high, dtype=np.float64
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (observed,), np.float64)
        self._step = self._held = 0

    @abstractmethod
    def at_goal(self, state: Array) -> bool: ...

    @abstractmethod
    def draw(self) -> Sketch:
        """A picture of the present state."""

    @abstractmethod
    def _start(self, options: dict[str, Any]) -> Array:
        """Begin an episode, and return its first observation."""

    @abstractmethod
    def _move(self, action: Array) -> tuple[Array, bool, dict[str, Any]]:
        """One control period. Returns the observation, whether it broke a limit, and any info."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._step = self._held = 0
        return self._start(options or {}), {"state": self.state.copy()}

    def step(self, action: Any) -> Outcome:
        reward = -float(self.cost(self.state, action := self._clipped(action)))
        observation, halted, info = self._move(action)
        info["state"], self._step = self.state.copy(), self._step + 1
        self._held = self._held + 1 if self.at_goal(info["state"]) else 0
        if (truncated := self._step >= self.steps) or halted:  # both ends of the second count
            info["is_success"] = not halted and self._held > round(1 / self.system_spec.dt)
        return observation, reward, halted, truncated, info

    def picture(self) -> np.ndarray:
        return self.draw().pixels()
