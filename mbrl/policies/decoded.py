"""A policy for observations that give each angle as its sine and cosine."""

from typing import Any

from mbrl.core.errors import Array, as_array
from mbrl.policies.base import Policy
from mbrl.policies.wrapper import Wrapper
from mbrl.system.decoding import Decoding


class DecodedPolicy(Wrapper, kind="DecodedPolicy"):
    """Runs `policy`, which works on `decoding.spec`, on the environment's own observations."""

    def __init__(self, decoding: Decoding, policy: Policy) -> None:
        super().__init__(policy)
        self.decoding, self.spec = decoding, decoding.raw

    def decide(self, observation: Any) -> Array:
        raw = as_array("An observation", observation, (self.spec.n_states,), finite=False)
        return super().decide(self.decoding.decode(raw))

    def state(self) -> dict[str, Any]:
        return {"decoding": self.decoding, "policy": self.policy}
