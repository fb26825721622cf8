"""What the built-in swing-up plants share: integration, noise, reward, success and drawing."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError, as_array, as_count, as_positive
from mbrl.envs.drawing import Sketch
from mbrl.system.costs import GoalCost
from mbrl.system.spec import SystemSpec

SUBSTEP = 0.0025  # [s] of the Runge-Kutta integration, at most
UPRIGHT = np.radians(10)


class SwingUp(gym.Env, ABC):
    """A plant that starts at rest, hanging down, with every state at 0.

    Observations are the state plus Gaussian noise, with angles unwrapped. The reward is minus
    `cost`. `info` holds the true `state` and, at the end, `is_success`: whether the plant was
    `at_goal` throughout the last second.

    Attributes:
        system_spec, cost: what `PILCO.from_env` takes. (`spec` is gymnasium's own.)
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    state: Array
    _step: int
    _held: int

    def __init__(
        self,
        system_spec: SystemSpec,
        cost: GoalCost,
        steps: int,
        start_noise: float = 0.01,
        measurement_noise: float = 0.01,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.system_spec, self.cost, self.render_mode = system_spec, cost, render_mode
        self.steps = as_count("steps", steps)
        self.start_noise = as_positive("start_noise", start_noise, or_zero=True)
        self.measurement_noise = as_positive("measurement_noise", measurement_noise, or_zero=True)
        self.metadata = {**self.metadata, "render_fps": 1 / system_spec.dt}
        actuators = system_spec.actuators
        self.action_space = gym.spaces.Box(actuators.low, actuators.high, dtype=np.float64)
        self.observation_space = gym.spaces.Box(
            -np.inf, np.inf, (system_spec.n_states,), np.float64
        )
        self._place(np.zeros(system_spec.n_states))

    @abstractmethod
    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """The rate of change of the state."""

    @abstractmethod
    def draw(self) -> Sketch:
        """A picture of the present state."""

    @property
    def effort(self) -> float:
        """The last action, as a share of its limit."""
        return float(self.action[0] / self.system_spec.actuators.high[0])

    def at_goal(self, state: Array) -> bool:
        """Whether every link is within 10° of upright."""
        spec, target = self.system_spec, self.cost.target[: len(state)]
        links = [place for place in spec.index(spec.angles) if target[place]]
        return bool((abs(spec.space.difference(state, target)[links]) < UPRIGHT).all())

    def advance(self, state: Array, action: Array) -> Array:
        """The true state one control period later, by the classical Runge-Kutta method."""
        substeps = int(np.ceil(self.system_spec.dt / SUBSTEP))
        h, x, u = self.system_spec.dt / substeps, state.tolist(), action.tolist()

        def slope(along: tuple[float, ...], time: float) -> tuple[float, ...]:
            return self.derivative([v + time * k for v, k in zip(x, along, strict=True)], u)

        for _ in range(substeps):  # on lists, which at this size are several times faster
            a = self.derivative(x, u)
            b = slope(a, h / 2)
            c = slope(b, h / 2)
            stages = zip(x, a, b, c, slope(c, h), strict=True)
            x = [v + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) for v, k1, k2, k3, k4 in stages]
        return np.array(x)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options={"state": ...}` starts from exactly that state."""
        super().reset(seed=seed)
        start = self.np_random.normal(0, self.start_noise, len(self.state))
        self._place(as_array("The start state", (options or {}).get("state", start), start.shape))
        return self._observe(), {"state": self.state.copy()}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        spec = self.system_spec
        self.action = spec.actuators.clip(
            as_array("The action", np.ravel(action), (spec.n_actions,))
        )
        reward = -float(self.cost(self.state, self.action))
        self.state = self.advance(self.state, self.action)
        self._step += 1
        self._held = self._held + 1 if self.at_goal(self.state) else 0
        info: dict[str, Any] = {"state": self.state.copy()}
        if truncated := self._step >= self.steps:
            info["is_success"] = self._held > round(1 / spec.dt)  # both ends of the second count
        return self._observe(), reward, False, truncated, info

    def render(self) -> Any:
        return None if self.render_mode is None else self.draw().pixels()

    def _place(self, state: Array) -> None:
        self.state, self.action = state, self.system_spec.actuators.resting_action
        self._step = self._held = 0

    def _observe(self) -> Array:
        return self.state + self.np_random.normal(0, self.measurement_noise, len(self.state))
