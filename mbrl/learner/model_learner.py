"""What the learners share that fit a forward model and optimise through it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.learner.state_learner import StateLearner, check_stoppable
from mbrl.models.dynamics import Dynamics
from mbrl.models.rigid_body import RigidBody
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.system.costs import Cost
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class ModelLearner(StateLearner, kind="ModelLearner"):
    """Holds the user's `first_policy` and `fallback`, the model, and a rigid body beside it.

    With `discovers`, the model's spec is found from the data, so it may differ from `spec`.
    """

    def __init__(
        self,
        spec: SystemSpec,
        cost: Cost | None,
        seed: int,
        model: Dynamics | None,
        *,
        first_policy: Callable[[Array], Any] | None,
        fallback: Callable[[Array], Any] | None,
        rigid_body: bool,
        discovers: bool = False,
    ) -> None:
        super().__init__(spec, cost, seed)
        check_stoppable(self._limited)
        self.model = copy.copy(model) if model else Dynamics(spec, rigid_body=rigid_body)
        self.model.rigid_body &= rigid_body
        if not discovers and self.model.spec != spec:
            raise InputError("The model was made for another spec than the learner's.")
        self.rigid_body: Dynamics | None = None
        self._tries_rigid_body = rigid_body
        # Wrapping them checks them.
        self.first_policy = FunctionPolicy(spec, first_policy, "first_policy").function
        self.fallback = FunctionPolicy(spec, fallback, "fallback").function

    @property
    def _planning_model(self) -> Dynamics:
        return self.rigid_body or self.model

    def _first(self) -> Policy:
        """The policy until the first `improve`: the user's, or the safe action."""
        return FunctionPolicy(self._limited, self.first_policy, "first_policy")

    def _fit(
        self, spec: SystemSpec, episodes: Sequence[Episode]
    ) -> tuple[Dynamics, Dynamics | None]:
        """A new model, and the same as a `RigidBody` if its mean is a mechanism."""
        model = copy.copy(self.model) if spec == self.model.spec else self.model.for_spec(spec)
        model.fit(episodes, keep_form=True)
        return model, RigidBody.within(model)

    def _state(self, settings: dict[str, Any], *learned: str) -> dict[str, Any]:
        first = self.first_policy if self._needs_first_policy else None
        code = {"cost": self.cost, "first_policy": first, "fallback": self.fallback}
        own = {"spec": self.spec, "model": self.model, "rigid_body": self._tries_rigid_body}
        own |= {name: given(name, value) for name, value in code.items()}
        return super()._state(settings | own, "rigid_body", *learned)
