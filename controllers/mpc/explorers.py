"""What `MPCLearner` runs in its trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controllers.mpc.controller import MPC
from controllers.mpc.limits import Rates
from controllers.mpc.online import with_step
from controllers.mpc.predictor import Predictor
from mbrl.errors import Array
from mbrl.models.gp import GaussianProcess
from mbrl.policies.base import Policy


class ExploringMPC(MPC):
    """An `MPC` whose GP takes in each step as it happens, until `reset`.

    A plan that fails for want of data is then not tried twice in one trial, which so gets further
    and brings back better data. The trial ends outside the spec's own state limits, as any does.
    """

    halts_at_limits = True

    def _forget(self) -> None:
        self._taught, self._predictor = self.model, Predictor(self.model)
        super()._forget()

    def _observe(self, before: Array, action: Array, after: Array) -> None:
        super()._observe(before, action, after)
        if isinstance(self.model.regressor, GaussianProcess):
            self._taught = with_step(self._taught, before, action, after)
            self._predictor = Predictor(self._taught)


class RateLimited(Policy):
    """`policy`, with each action held within `limits` of the last. A safe action goes at once."""

    def __init__(self, policy: Policy, limits: Mapping[str, float]) -> None:
        super().__init__(policy.actuators)
        self.policy, self.limits = policy, limits
        self._rates = Rates(self.actuators, limits)
        self._last = self._rates.first

    def decide(self, observation: Any) -> Array:
        action = self.policy(observation)
        self.status = self.policy.status
        return np.clip(action, *self._rates.reachable(self._last)) if self.status.ok else action

    def reset(self) -> None:
        super().reset()
        self.policy.reset()
        self._last = self._rates.first

    def applied(self, action: Array) -> None:
        self.policy.applied(action)
        self._last = action.copy()

    def state(self) -> dict[str, Any]:
        return {"policy": self.policy, "limits": self.limits}
