"""What the learners share that fit a forward model and optimise through it."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.learner.curiosity import Curious
from mbrl.learner.environment.tasks import spec_of, task_of
from mbrl.learner.problem import Problem
from mbrl.learner.rewards.endings import failures
from mbrl.learner.state_learner import StateLearner, check_stoppable
from mbrl.models.dynamics import Dynamics
from mbrl.models.response import Response
from mbrl.models.rigid_body import RigidBody
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec


class ModelLearner(StateLearner, kind="ModelLearner"):
    """Holds the user's `first_policy` and `fallback`, the model, and a rigid body beside it.

    With `discovers`, the model's spec is found from the data, so it may differ from `spec`.
    Without a cost, that comes from the rewards.

    Attributes:
        decoding: from observations to the model's states, as last found.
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
        if not discovers and not self.model.spec.refines(spec):
            raise InputError("The model was made for another spec than the learner's.")
        self.rigid_body: Dynamics | None = None
        self.decoding, self._discovers = Decoding.identity(spec), discovers
        self._tries_rigid_body = rigid_body
        # Wrapping them checks them.
        self.first_policy = FunctionPolicy(spec, first_policy, "first_policy").function
        self.fallback = FunctionPolicy(spec, fallback, "fallback").function

    @classmethod
    def from_env(cls, env: gym.Env, cost: Cost | None = None, **settings: Any) -> Self:
        """A learner for any environment with a Box or Dict of readings.

        It takes the environment's `system_spec` and `cost` if it has them. Otherwise the spec
        comes from the spaces and the data, and the cost from the rewards.
        """
        spec, own_cost = task_of(env)
        if spec is not None:
            return cls(spec, cost or own_cost, **settings)
        if isinstance(cost, GoalCost):
            return cls(cost.spec, cost, **settings)
        return cls(spec_of(env), cost, **cls._when_told_nothing(env, settings) | settings)

    @classmethod
    def _when_told_nothing(cls, env: gym.Env, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings' defaults for an environment without a spec."""
        return {"discover": settings.get("model") is None}

    def _problem(self, repeat: int = 1) -> Problem:
        """What the episodes say of the plant and the task. An action may be held for `repeat`."""
        episodes = as_episodes(self.episodes, self.spec)
        failed = failures(episodes, [self._step_costs(e, i) for i, e in enumerate(episodes, 1)])
        return Problem.of(self.spec, episodes, failed, self.cost, self._discovers, repeat)

    def _curious(self) -> Policy:
        """A policy on the model's states that seeks those where no episode has been."""
        seen = [
            self.decoding.episode(e).observations for e in as_episodes(self.episodes, self.spec)
        ]
        return Curious(self._planning_model, np.vstack(seen), self._seed("curious"))

    def _step_costs(self, episode: Episode, trial: int) -> Array:
        return self._costs_or_rewards(episode)

    @property
    def _planning_model(self) -> Dynamics:
        return self.rigid_body or self.model

    def _responses(self, names: Collection[str]) -> dict[str, Response]:
        known = self.model.fitted.responses if self.spec.body and self.model.mechanism else {}
        return super()._responses(names) | {name: known[name] for name in names if name in known}

    def _first(self) -> Policy:
        """The policy until the first `improve`: the user's, or the safe action."""
        return FunctionPolicy(self._limited, self.first_policy, "first_policy")

    def _fit(
        self, spec: SystemSpec, episodes: Sequence[Episode]
    ) -> tuple[Dynamics, Dynamics | None]:
        """A new model, and the same as a `RigidBody` if its mean is a mechanism."""
        model = (
            copy.copy(self.model) if self.model.spec.refines(spec) else self.model.for_spec(spec)
        )
        model.fit(episodes, keep_form=True)
        return model, RigidBody.within(model)

    def _state(self, settings: dict[str, Any], *learned: str) -> dict[str, Any]:
        first = self.first_policy if self._needs_first_policy else None
        code = {"cost": self.cost, "first_policy": first, "fallback": self.fallback}
        own = {"spec": self.spec, "model": self.model, "rigid_body": self._tries_rigid_body}
        own |= {name: given(name, value) for name, value in code.items()}
        return super()._state(settings | own, "rigid_body", "decoding", *learned)
