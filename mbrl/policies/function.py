"""A user's own callable, given the guarantees of a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mbrl.errors import Array, InputError, as_array
from mbrl.memory import Memory
from mbrl.policies.base import StatePolicy
from mbrl.spec import SystemSpec
from mbrl.storage import given


class FunctionPolicy(StatePolicy):
    """Any function from an observation (n,) to an action (m,), checked and clipped.

    Without a function it holds the safe action, or mid-range where none is known. `keyword` is
    the name under which `load` asks for the function again.
    """

    def __init__(
        self,
        spec: SystemSpec,
        function: Callable[[Array], Any] | None = None,
        keyword: str = "policy",
    ) -> None:
        super().__init__(Memory(spec))
        if function is not None and not callable(function):
            raise InputError(f"{keyword} must be callable, not a {type(function).__name__}.")
        self.function, self.keyword = function, keyword

    def act(self, state: Array) -> Array:
        if self.function is None:
            return self.actuators.resting_action
        action = np.ravel(self.function(state))
        self.status = getattr(self.function, "status", self.status)
        return as_array(
            f"The action of {self.keyword}", action, (len(self.actuators),), finite=False
        )

    def reset(self) -> None:
        super().reset()
        getattr(self.function, "reset", lambda: None)()

    def applied(self, action: Array) -> None:
        super().applied(action)
        getattr(self.function, "applied", lambda _: None)(action)

    def state(self) -> dict[str, Any]:
        function = given(self.keyword, self.function)
        return {"spec": self.spec, "function": function, "keyword": self.keyword}
