"""MPC as a learner: run, add, refit. There is no policy to train."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.mpc.controller import MPC, choose_planner
from controllers.mpc.explorers import ExploringMPC, RateLimited
from controllers.mpc.settings import Settings
from mbrl.costs import Cost, GoalCost
from mbrl.episode import Episode
from mbrl.errors import Array, InputError
from mbrl.history import Trial
from mbrl.interaction import spec_of
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.rigid_body import RigidBody, rigid_body_if_it_fits
from mbrl.policies.base import Policy
from mbrl.policies.explorer import Explorer, first_exploration
from mbrl.policies.function import FunctionPolicy
from mbrl.spec import SystemSpec
from mbrl.state_learner import StateLearner, check_stoppable
from mbrl.storage import given


class MPCLearner(StateLearner):
    """Fits a model after each trial, and plans through it in the next.

    Args:
        first_policy: any callable to run in the first trial. By default that is noise alone.
        exploration: the noise in the first trial, as a share of half of each action's range:
            0.7, or 0.1 on top of a first policy.
        model: a `Dynamics` with another regressor or memory.
        rigid_body: whether to plan through a `RigidBody` model wherever one explains the data.
        settings: `MPC`'s, such as `horizon`, `state_limits` and `rate_limits`. The first trial has
            no model to plan with, so it keeps the rate limits and ends at a state limit.

    Attributes:
        model: the `Dynamics`, as last fitted.
        rigid_body: the model that plans use in its place, if the plant seems to be one.
    """

    cost: Cost

    def __init__(
        self,
        spec: SystemSpec,
        cost: Cost,
        *,
        seed: int = 0,
        first_policy: Callable[[Array], Any] | None = None,
        exploration: float | None = None,
        model: Dynamics | None = None,
        planner: Any = "auto",
        rigid_body: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(spec, cost, seed)
        choose_planner(planner, cost, spec)
        self.model = model or Dynamics(spec)
        if self.model.spec != spec:
            raise InputError("The model was made for another spec than the learner's.")
        self.planner, self.settings = planner, Settings.read(spec, **settings)
        self._tries_rigid_body = rigid_body
        self.rigid_body: RigidBody | None = None
        self._limited = dataclasses.replace(spec, state_limits=self.settings.state_limits)
        check_stoppable(self._limited)
        self._first = FunctionPolicy(self._limited, first_policy, "first_policy")
        self.exploration = first_exploration(exploration, guided=first_policy is not None)

    @classmethod
    def from_env(cls, env: gym.Env, cost: Cost | None = None, **settings: Any) -> Self:
        """A learner with the environment's own `system_spec` and, unless one is given, `cost`."""
        if cost is None and not env.has_wrapper_attr("cost"):
            raise InputError("The environment has no `cost`. Pass one: from_env(env, cost).")
        spec = cost.spec if isinstance(cost, GoalCost) else spec_of(env)
        return cls(spec, cost or env.get_wrapper_attr("cost"), **settings)

    @property
    def policy(self) -> Policy:
        """An `MPC`. Until the first `improve`, it is the first policy or the safe action."""
        return self._controller(MPC) if self._improvements else copy.copy(self._first)

    @property
    def explorer(self) -> Policy:
        """After the first trial, an `MPC` whose GP learns from each step as it goes."""
        if not self._improvements:
            noisy = Explorer(self.policy, self.exploration, self._seed("explore"))
            return RateLimited(noisy, self.settings.rate_limits)
        return self._controller(ExploringMPC)

    def _controller(self, kind: type[MPC]) -> MPC:
        own: dict[str, Any] = {"planner": self.planner, "seed": self._seed("plan")}
        return kind(
            copy.copy(self.rigid_body or self.model), self.cost, **own, **vars(self.settings)
        )

    def _assess(self, episode: Episode, trial: Trial) -> None:
        super()._assess(episode, trial)
        if self._improvements:
            trial.model_error = (self.rigid_body or self.model).error(episode)

    def _broken_limit(self, state: Array) -> str | None:
        return self._limited.broken_limit(state)

    def _improve(self, rng: np.random.Generator) -> None:
        model = copy.copy(self.model).fit(self.episodes)
        body = rigid_body_if_it_fits(model, self.episodes) if self._tries_rigid_body else None
        self.model, self.rigid_body = model, body

    def state(self) -> dict[str, Any]:
        # Once there is a model the first policy is never run again, so `load` needn't ask for it.
        first = None if self._improvements else given("first_policy", self._first.function)
        own = {name: getattr(self, name) for name in ("spec", "exploration", "model", "planner")}
        code = {"cost": given("cost", self.cost), "first_policy": first}
        own["rigid_body"] = self._tries_rigid_body
        return self._state(own | code | vars(self.settings), "rigid_body")
