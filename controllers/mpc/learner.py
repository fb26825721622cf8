"""MPC as a learner: run, add, refit. There is no policy to train."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.mpc.controller import MPC, choose_planner
from controllers.mpc.explorers import ExploringMPC
from controllers.mpc.settings import Settings
from mbrl.core.errors import Array, InputError
from mbrl.learner.history import Trial
from mbrl.learner.interaction import spec_of, task_of
from mbrl.learner.model_learner import ModelLearner
from mbrl.models.base import ForwardModel
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.policies.explorer import first_exploration
from mbrl.policies.rates import RateLimited
from mbrl.rollout.closed_loop import simulate_policy
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class MPCLearner(ModelLearner, kind="MPCLearner"):
    """Fits a model after each trial, and plans through it in the next.

    Args:
        first_policy: any callable to run in the first trial. By default that is noise alone.
        exploration: the noise in the first trial, as a share of half of each action's range:
            0.7, or 0.1 on top of a first policy.
        fallback: your own controller, which takes over when a limit is near.
        model: a `Dynamics` with another regressor or memory.
        rigid_body: whether the model may be a mechanism, wherever one explains the data.
        settings: `MPC`'s, such as `horizon`, `state_limits` and `rate_limits`. Every trial keeps
            the limits, the first too.

    Attributes:
        model: the `Dynamics`, as last fitted.
        rigid_body: the same as a `RigidBody`, if its mean is a mechanism.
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
        fallback: Callable[[Array], Any] | None = None,
        model: Dynamics | None = None,
        planner: Any = "auto",
        rigid_body: bool = True,
        **settings: Any,
    ) -> None:
        self.planner, self.settings = planner, Settings.read(spec, **settings)
        super().__init__(
            spec,
            cost,
            seed,
            model,
            first_policy=first_policy,
            fallback=fallback,
            rigid_body=rigid_body,
        )
        choose_planner(planner, cost, spec)
        self.exploration = first_exploration(exploration, guided=first_policy is not None)

    @classmethod
    def from_env(cls, env: gym.Env, cost: Cost | None = None, **settings: Any) -> Self:
        """A learner with the environment's own `system_spec` and, unless one is given, `cost`."""
        if (cost := cost or task_of(env)[1]) is None:
            raise InputError("The environment has no `cost`. Pass one: from_env(env, cost).")
        return cls(cost.spec if isinstance(cost, GoalCost) else spec_of(env), cost, **settings)

    @property
    def _limited(self) -> SystemSpec:
        return dataclasses.replace(self.spec, state_limits=self.settings.state_limits)

    def _solution(self) -> list[Any] | None:
        """The model to plan on, and the planner's seed."""
        return [self._planning_model, self._plan_seed] if self._improvements else None

    def _policy_of(self, solution: list[Any] | None) -> Policy:
        """An `MPC`. Until the first `improve`, it is the first policy or the safe action."""
        return self._first() if solution is None else self._controller(MPC, *solution)

    def _explore(self, policy: Policy) -> Policy:
        """After the first trial, an `MPC` whose model learns from each step as it goes."""
        guard: dict[str, Any] = {
            "fallback": self.fallback,
            "rate_limits": self.settings.rate_limits,
        }
        if isinstance(policy, MPC):
            return self._guarded(self._controller(ExploringMPC, policy.model, policy.seed), **guard)
        guided = self.first_policy is not None
        noisy = self._guarded(policy, self.exploration, guided=guided, **guard)
        return RateLimited(noisy, self.settings.rate_limits)

    @property
    def _plan_seed(self) -> int:
        return int(np.random.default_rng([self.seed, self._improvements]).integers(2**31))

    def _controller(self, kind: type[MPC], model: ForwardModel, seed: int) -> MPC:
        own: dict[str, Any] = {"planner": self.planner, "seed": seed}
        return kind(copy.copy(model), self.cost, **own, **vars(self.settings))

    def _simulate(self, policy: Policy, start: Array, steps: int, trial: int) -> Episode | None:
        model = self._planning_model
        return simulate_policy(model, policy, start, steps) if self._improvements else None

    def _assess(self, episode: Episode, trial: Trial) -> None:
        super()._assess(episode, trial)
        if self._improvements:
            trial.model_error = self._planning_model.error(episode)

    def _improve(self, rng: np.random.Generator) -> None:
        self.model, self.rigid_body = self._fit(self.spec, self.episodes)

    def state(self) -> dict[str, Any]:
        own = {"exploration": self.exploration, "planner": self.planner}
        return self._state(own | vars(self.settings))
