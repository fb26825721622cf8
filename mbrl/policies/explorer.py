"""Exploration: a policy with smooth noise on its actions."""

from typing import Any, ClassVar, Self

import numpy as np

from mbrl.errors import Array, as_count, as_positive
from mbrl.policies.base import Policy

BLIND, GUIDED = 0.7, 0.1  # the first trial's noise: alone, and on top of a policy


def first_exploration(size: float | None, *, guided: bool) -> float:
    """A user's `exploration`, checked, or its default."""
    default = GUIDED if guided else BLIND
    return as_positive("exploration", default if size is None else size, or_zero=True)


class Explorer(Policy):
    """Adds first-order autoregressive noise to `policy`, except when that reports a problem.

    Args:
        size: the noise's standard deviation, as a share of half of each action's range.
        seed: of the noise. `reset` doesn't rewind it, so a second episode explores anew.
        correlation: between one step's noise and the next. Inertia filters white noise out, so
            smooth noise takes a plant further.
    """

    _arguments: ClassVar[tuple[str, ...]] = "policy", "size", "seed", "correlation"

    def __init__(self, policy: Policy, size: float, seed: int, correlation: float = 0.5) -> None:
        super().__init__(policy.actuators)
        self.policy, self.correlation = policy, correlation
        self.size = as_positive("The exploration's size", size, or_zero=True)
        self.seed = as_count("seed", seed, 0)
        self._rng = np.random.default_rng(seed)
        self._noise = self._rng.standard_normal(len(self.actuators))

    def decide(self, observation: Any) -> Array:
        action = self.policy(observation)
        self.status = self.policy.status
        if not self.status.ok:
            return action
        fresh = np.sqrt(1 - self.correlation**2) * self._rng.standard_normal(len(action))
        self._noise = self.correlation * self._noise + fresh
        return action + self.size * self.actuators.reach * self._noise

    def reset(self) -> None:
        super().reset()
        self.policy.reset()

    def applied(self, action: Array) -> None:
        self.policy.applied(action)

    def state(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._arguments}
        return {"settings": settings, "noise": self._noise, "rng": self._rng.bit_generator.state}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        explorer = cls(**state["settings"])
        explorer._noise, explorer._rng.bit_generator.state = state["noise"], state["rng"]
        return explorer
