"""A user's own callable, given the guarantees of a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mbrl.core.errors import Array, as_array
from mbrl.core.storage import given
from mbrl.policies.base import StatePolicy
from mbrl.policies.trained import as_function
from mbrl.system.memory import Memory
from mbrl.system.observations import has_parts
from mbrl.system.spec import SystemSpec


class FunctionPolicy(StatePolicy, kind="FunctionPolicy"):
    """Any function from an observation (n,) to an action (m,), checked and clipped.

    A Stable-Baselines3 model will do too. The function gets float32 where the observation was that,
    and a dict as it came. Without a function it holds the safe action, or mid-range where none is
    known. `keyword` is the name under which `load` asks for the function again.
    """

    def __init__(
        self,
        spec: SystemSpec,
        function: Callable[[Array], Any] | None = None,
        keyword: str = "policy",
    ) -> None:
        super().__init__(Memory(spec))
        self.function, self.keyword = function, keyword
        self._call = None if function is None else as_function(keyword, function)
        self._dtype: type = np.float64
        self._parts: Any = None

    def decide(self, observation: Any) -> Array:
        single = getattr(observation, "dtype", None) == np.float32
        self._dtype = np.float32 if single else np.float64
        self._parts = observation if has_parts(observation) else None
        return super().decide(observation)

    def act(self, state: Array) -> Array:
        if self._call is None:
            return self.actuators.resting_action
        action = np.ravel(self._call(self._parts or state.astype(self._dtype)))
        self.status = getattr(self.function, "status", self.status)
        return as_array(
            f"The action of {self.keyword}", action, (len(self.actuators),), finite=False
        )

    def reset(self) -> None:
        super().reset()
        getattr(self._call, "reset", lambda: None)()

    def applied(self, action: Array) -> None:
        super().applied(action)
        getattr(self.function, "applied", lambda _: None)(action)

    def state(self) -> dict[str, Any]:
        function = given(self.keyword, self.function)
        return {"spec": self.spec, "function": function, "keyword": self.keyword}
