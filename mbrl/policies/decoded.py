"""A policy for observations that give each angle as its sine and cosine."""

from typing import Any

from mbrl.discovery import Decoding
from mbrl.errors import Array, as_array
from mbrl.policies.base import Policy


class DecodedPolicy(Policy):
    """Runs `policy`, which works on `decoding.spec`, on the environment's own observations."""

    def __init__(self, decoding: Decoding, policy: Policy) -> None:
        super().__init__(policy.actuators)
        self.decoding, self.policy, self.spec = decoding, policy, decoding.raw

    def decide(self, observation: Any) -> Array:
        raw = as_array("An observation", observation, (self.spec.n_states,), finite=False)
        action = self.policy(self.decoding.decode(raw))
        self.status = self.policy.status
        return action

    def reset(self) -> None:
        super().reset()
        self.policy.reset()

    def applied(self, action: Array) -> None:
        self.policy.applied(action)

    def state(self) -> dict[str, Any]:
        return {"decoding": self.decoding, "policy": self.policy}
