"""Limits on how fast actions may change."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mbrl.core.errors import Array
from mbrl.policies.base import Policy
from mbrl.policies.wrapper import Wrapper
from mbrl.system.actuators import Actuators


class Rates:
    """The largest change of each action in a step: `limits` (m,), infinite where there is none.

    Attributes:
        first: what the first action follows: the safe action, or `None` if that isn't known.
    """

    def __init__(self, actuators: Actuators, limits: Mapping[str, float]) -> None:
        self._actuators = actuators
        self.limits = np.array([limits.get(name, np.inf) for name in actuators.names])
        self.limited = np.flatnonzero(self.limits < np.inf)
        self.first = actuators.safe_action() if actuators.has_safe_action else None

    def reachable(self, last: Array | None) -> tuple[Array, Array]:
        """The lowest and the highest action (..., m) that may follow the action `last`."""
        actuators = self._actuators
        if last is None or not len(self.limited):
            return actuators.low, actuators.high
        # The limit holds even for a plant that rounds both actions to float32.
        rates = np.minimum(self.limits, 4 * actuators.reach)
        rates = np.maximum(rates - np.spacing(np.float32(abs(last) + rates)), rates / 2)
        return actuators.clip(last - rates), actuators.clip(last + rates)

    def obey(self, actions: Array, last: Array | None) -> Array:
        """A plan (H + 1, m), clipped step by step to the limits of actions and rates."""
        actions = self._actuators.clip(actions)
        if len(self.limited):
            for action in actions[:-1]:
                action[:] = last = action.clip(*self.reachable(last))
        return actions


class RateLimited(Wrapper, kind="RateLimited"):
    """`policy`, with each action held within `limits` of the last. A safe action goes at once."""

    def __init__(self, policy: Policy, limits: Mapping[str, float]) -> None:
        super().__init__(policy)
        self.limits, self._rates = limits, Rates(self.actuators, limits)
        self._last = self._rates.first

    def decide(self, observation: Any) -> Array:
        action = super().decide(observation)
        return np.clip(action, *self._rates.reachable(self._last)) if self.status.ok else action

    def reset(self) -> None:
        super().reset()
        self._last = self._rates.first

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._last = action.copy()

    def state(self) -> dict[str, Any]:
        return {"policy": self.policy, "limits": self.limits}
