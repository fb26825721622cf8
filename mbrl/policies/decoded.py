"""A policy for observations that aren't the model's states as they stand."""

from typing import Any

import numpy as np

from mbrl.core.errors import Array, as_array
from mbrl.policies.base import Policy
from mbrl.policies.wrapper import Wrapper
from mbrl.system.decoding import Decoding
from mbrl.system.observations import as_vector


class DecodedPolicy(Wrapper, kind="DecodedPolicy"):
    """Runs `policy`, which works on `decoding.spec`, on the environment's own observations.

    Where the decoding repeats actions, `policy` is asked once in that many steps. An observation
    that can't be read is passed on at once.
    """

    def __init__(self, decoding: Decoding, policy: Policy) -> None:
        super().__init__(policy)
        self.decoding, self.spec = decoding, decoding.raw
        self._held, self._left = self.actuators.resting_action, 0

    def decide(self, observation: Any) -> Array:
        raw = as_vector(observation, self.spec.states)
        state = self.decoding.decode(
            as_array("An observation", raw, (self.spec.n_states,), finite=False)
        )
        if self._left and np.isfinite(state).all():
            self._left -= 1
            return self._held
        self._held = super().decide(state)
        self._left = (self.decoding.repeat - 1) * self.status.ok
        return self._held

    def reset(self) -> None:
        super().reset()
        self._left = 0

    def state(self) -> dict[str, Any]:
        return {"decoding": self.decoding, "policy": self.policy}


def on_observations(decoding: Decoding, policy: Policy) -> Policy:
    """`policy`, wrapped if the observations need it."""
    plain = not decoding.changes_entries and decoding.repeat == 1
    return policy if plain else DecodedPolicy(decoding, policy)


def on_states(policy: Policy) -> Policy:
    """The inverse of `on_observations`."""
    return policy.policy if isinstance(policy, DecodedPolicy) else policy
