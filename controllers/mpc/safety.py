"""A safety filter: any policy's action, changed as little as the state limits allow.

    minimise  |u₀ − the policy's action|²   such that a plan from u₀ keeps the limits

Reference: Wabersich and Zeilinger, Automatica 2021.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from controllers.mpc.planners import COLD
from controllers.mpc.receding import RecedingHorizon
from controllers.mpc.task import Task
from controllers.mpc.terms import GoalTerms
from controllers.mpc.tracking import PlanTracker
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.models.base import ForwardModel
from mbrl.optim.base import Result
from mbrl.optim.sqp import Constraints
from mbrl.policies.base import Policy, Status
from mbrl.policies.brake import CAUTIOUS, Brake
from mbrl.policies.function import FunctionPolicy

LATER = 1e-4  # the weight of later actions: enough to choose the gentlest way out
UNCHANGED = 5e-3  # a change below this share of an action's reach is that weight's doing


class SafetyFilter(RecedingHorizon, kind="SafetyFilter"):
    """Wraps `policy`, which is any callable. `Settings` describes the keywords.

    The horizon should be long enough for the plant to brake in. Where the model has proved wrong,
    or has no data, a `Brake` that doesn't rest on it has the last word.

    Attributes:
        wanted: the policy's own last action (m,).
        intervened: whether the last action differs from it.
    """

    plans_backups = True

    def __init__(
        self,
        policy: Callable[[Any], Any],
        model: ForwardModel,
        horizon: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, horizon=horizon, **settings)
        self.actuators.check_continuous("The safety filter")
        if not (self.settings.state_limits or self.settings.rate_limits):
            raise InputError("There is no limit to keep. Give `state_limits`, here or in the spec.")
        self.policy = policy if isinstance(policy, Policy) else _Unhalting(self.spec, policy)
        if len(self.policy.actuators) != len(self.actuators):
            raise InputError(
                f"The policy's actions are {', '.join(self.policy.actuators.names)}, but the "
                f"model's are {', '.join(self.actuators.names)}. They must be for one plant."
            )
        self.wanted, self.intervened = self.actuators.resting_action, False

    def __call__(self, observation: Any) -> Array:
        self._read(observation)  # a wrong shape is refused before the policy remembers it
        self.wanted = self.policy(observation)
        action = super().__call__(observation)
        self.intervened = not np.array_equal(action, self.wanted)
        self._overrides += self.intervened
        if not (inner := self.policy.status).ok:
            reasons = dict.fromkeys(filter(None, [inner.reason, self.status.reason]))
            self.status = Status(False, "; ".join(reasons), inner.halt, non_finite=inner.non_finite)
        return action

    def decide(self, observation: Any) -> Array:
        if np.isfinite(observation).all():
            self._brake.observe(observation)
        action = super().decide(observation)
        if self.keeps_limits:
            return action
        return self._brake.restrain(action, self._brake.dangers(action, CAUTIOUS))

    @property
    def overrides(self) -> int:
        return self._overrides

    def reset(self) -> None:
        super().reset()
        self.policy.reset()

    def _forget(self) -> None:
        super()._forget()
        self._overrides = 0
        self._brake = Brake(self._limits.spec, self.model.fitted.responses, self._rates)

    def applied(self, action: Array) -> None:
        super().applied(action)
        self.policy.applied(action)
        self._brake.applied(action)

    def _terms(self, guess: Array, constraints: Constraints) -> tuple[GoalTerms, None]:
        return self._deviation(), None

    def _deviation(self) -> GoalTerms:
        """The cost of a plan: mainly its first action's distance from the wanted one."""
        size, scale = self._predictor.size, self._predictor.scale
        targets, weights = np.zeros((2, self._timing.stages + 1, len(scale)))
        targets[:, size:], weights[:, size:] = self._predictor.idle, LATER
        targets[0, size:], weights[0, size:] = self.wanted, 1.0
        return GoalTerms(self._predictor, targets, weights / scale**2, len(self.actuators))

    def _solve(self, task: Task) -> Result:
        result = task.refine(task.guess, COLD)
        first = result.x.reshape(task.guess.shape)[0, self.memory.size :]
        if (abs(first - self.wanted) < UNCHANGED * self.actuators.reach).all():
            first[:] = self.wanted
        self._refused = (self.wanted - first) / self.actuators.reach
        return result

    def _steer(self, tracker: PlanTracker) -> Array | None:
        """The wanted action, less its part in the direction that the last solve refused."""
        reach, refused = self.actuators.reach, self._refused
        excess = (self.wanted - tracker.action) / reach @ refused
        action = self.wanted
        if excess > 0:
            action = action - reach * refused * excess / (refused @ refused)
        return action if np.allclose(action, tracker.action) or tracker.allows(action) else None

    def state(self) -> dict[str, Any]:
        return {"policy": given("policy", self.policy), "model": self.model} | vars(self.settings)


class _Unhalting(FunctionPolicy, kind="_Unhalting"):
    """Outside the limits the filter steers back, so a bare function has no reason to halt."""

    halts_at_limits = False
