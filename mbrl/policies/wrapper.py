"""The base of every policy that works through another."""

from typing import Any

from mbrl.core.errors import Array
from mbrl.policies.base import Policy


class Wrapper(Policy, kind="Wrapper"):
    """Passes resets and applied actions on to `policy`, and takes over its status."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.actuators)
        self.policy = policy

    def decide(self, observation: Any) -> Array:
        action = self.policy(observation)
        self.status = self.policy.status
        return action

    def reset(self) -> None:
        super().reset()
        self.policy.reset()

    def applied(self, action: Array) -> None:
        self.policy.applied(action)

    @property
    def overrides(self) -> int:
        return self.policy.overrides

    @property
    def keeps_limits(self) -> bool | None:
        return self.policy.keeps_limits
