"""Exploration: a policy with smooth noise on its actions."""

from typing import Any, ClassVar, Self

import numpy as np

from mbrl.core.errors import Array, InputError, as_count, as_positive
from mbrl.policies.base import Policy
from mbrl.policies.wrapper import Wrapper

BLIND, GUIDED = 0.7, 0.1  # the first trial's noise: alone, and on top of a policy
LARGEST = 3.0  # such noise is at the action's limits three quarters of the time
SMOOTHNESS = 0.072  # [s] the least correlation time of a learner's noise


def first_exploration(size: float | None, *, guided: bool) -> float:
    """A user's `exploration`, checked, or its default."""
    default = GUIDED if guided else BLIND
    size = as_positive("exploration", default if size is None else size, or_zero=True)
    if size > LARGEST:
        raise InputError(
            f"exploration is a share of half of each action's range, up to {LARGEST:g}, not "
            f"{size:g}. For {size:g}%, give {size / 100:g}."
        )
    return size


def noise_correlation(dt: float) -> float:
    """From step to step. A fast clock mustn't make the noise faster than a plant can follow."""
    return max(0.5, float(np.exp(-dt / SMOOTHNESS)))


class Explorer(Wrapper, kind="Explorer"):
    """Adds first-order autoregressive noise to `policy`, except when that reports a problem.

    A discrete action gives way to a random level, for the share `size` / 0.7 of the time.

    Args:
        size: the noise's standard deviation, as a share of half of each action's range.
        seed: of the noise. `reset` doesn't rewind it, so a second episode explores anew.
        correlation: between one step's noise and the next. Inertia filters white noise out, so
            smooth noise takes a plant further.

    Attributes:
        share: of that size, as used in the next step.
        recoil: the share of the noise's sum so far that the next step takes back.
    """

    _arguments: ClassVar[tuple[str, ...]] = "policy", "size", "seed", "correlation"

    def __init__(self, policy: Policy, size: float, seed: int, correlation: float = 0.5) -> None:
        super().__init__(policy)
        self.correlation, self.share, self.recoil = correlation, 1.0, 0.0
        self._sum = np.zeros(len(self.actuators))
        self.size = as_positive("The exploration's size", size, or_zero=True)
        self.seed = as_count("seed", seed, 0)
        self._rng = np.random.default_rng(seed)
        self._noise = self._rng.standard_normal(len(self.actuators))
        self._forced: dict[str, float | None] = {}

    def decide(self, observation: Any) -> Array:
        action = super().decide(observation)
        if not self.status.ok:
            return action
        fresh = np.sqrt(1 - self.correlation**2) * self._rng.standard_normal(len(action))
        self._noise = self.correlation * self._noise + fresh
        noise = self.share * self.size * self.actuators.reach * self._noise
        noisy = self.actuators.clip(action + noise - self.recoil * self._sum)
        for name, levels in self.actuators.levels.items():
            if name not in self._forced or self._rng.random() > self.correlation:
                strays = self._rng.random() < self.share * self.size / BLIND
                self._forced[name] = self._rng.choice(levels) if strays else None
            i, forced = self.actuators.names.index(name), self._forced[name]
            noisy[i] = action[i] if forced is None else forced
        self._sum = self._sum + noisy - action
        return noisy

    def reset(self) -> None:
        super().reset()
        self._sum, self._forced = np.zeros(len(self.actuators)), {}

    def state(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._arguments}
        return {"settings": settings, "noise": self._noise, "rng": self._rng.bit_generator.state}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        explorer = cls(**state["settings"])
        explorer._noise, explorer._rng.bit_generator.state = state["noise"], state["rng"]
        return explorer
