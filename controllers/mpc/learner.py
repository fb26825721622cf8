"""MPC as a learner: run, add, refit, and plan through the new model."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from controllers.mpc.controller import MPC, choose_planner
from controllers.mpc.planners import PLANNERS
from controllers.mpc.settings import Settings
from controllers.mpc.value_fitting import learn_value
from controllers.mpc.value_mpc import ValueMPC
from mbrl.core.errors import Array, InputError, check_names
from mbrl.learner.history import Trial
from mbrl.learner.model_learner import ModelLearner
from mbrl.learner.problem import Problem
from mbrl.models.base import ForwardModel
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.lagrangian.terms import is_mechanism
from mbrl.models.regressors.ensemble import Ensemble
from mbrl.policies.base import Policy
from mbrl.policies.decoded import on_observations, on_states
from mbrl.policies.explorer import first_exploration
from mbrl.policies.rates import RateLimited
from mbrl.rollout.closed_loop import simulate_policy
from mbrl.system.costs import Cost, GoalCost, takes_time
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class ExploringMPC(MPC, kind="ExploringMPC"):
    """An `MPC` whose model learns online as it goes, if it can, until `reset`.

    A plan that fails for want of data is then not tried twice in one trial, which so gets further
    and brings back better data. The trial ends outside the spec's own state limits, as any does.
    """

    halts_at_limits = True

    def _forget(self) -> None:
        self._online = self._planned
        self._predict_with(self._online)
        super()._forget()

    def _learn(self, before: Array, action: Array, after: Array) -> None:
        if (updated := self._online.updated(before, action, after)) is not self._online:
            self._online = updated
            self._predict_with(updated)


class MPCLearner(ModelLearner, kind="MPCLearner"):
    """Fits a model after each trial, and plans through it in the next.

    Args:
        cost: a built-in cost, or a torch function of states (..., n) and actions (..., m).
            Without one, it is learned from the episodes' rewards.
        planner: as `MPC`'s, or "value" for a `ValueMPC`, which samples plans that end in a learned
            value. "auto" takes that without a cost, and for your own function where contacts have
            made the model an ensemble.
        discover: whether a "value" planner looks for angles, velocities and goals in the data.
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

    takes_discrete_actions = True

    def __init__(
        self,
        spec: SystemSpec,
        cost: Cost | None = None,
        *,
        seed: int = 0,
        first_policy: Callable[[Array], Any] | None = None,
        exploration: float | None = None,
        fallback: Callable[[Array], Any] | None = None,
        model: Dynamics | None = None,
        planner: Any = "auto",
        rigid_body: bool = True,
        discover: bool = False,
        **settings: Any,
    ) -> None:
        self.planner, self.settings = planner, Settings.read(spec, **settings)
        check_names("planner", [planner], [*PLANNERS, "value"])
        if cost is None and planner not in ("auto", "value"):
            raise InputError(f"The planner {planner!r} needs a cost. Give one, or use 'value'.")
        if planner == "value" and cost is not None and takes_time(cost):
            raise InputError("A learned value can't follow a cost that takes the time. Use 'auto'.")
        discover = discover and (cost is None or planner == "value")
        if discover and self.settings.state_limits:
            raise InputError("State limits need their states as they are: use discover=False.")
        super().__init__(
            spec,
            cost,
            seed,
            model,
            first_policy=first_policy,
            fallback=fallback,
            rigid_body=rigid_body,
            discovers=discover,
        )
        if cost is not None:
            choose_planner("sampling" if planner == "value" else planner, cost, spec)
        self._policy: ValueMPC | None = None
        self.exploration = first_exploration(exploration, guided=first_policy is not None)

    @classmethod
    def _when_told_nothing(cls, env: gym.Env, settings: dict[str, Any]) -> dict[str, Any]:
        return {"discover": settings.get("model") is None and not settings.get("state_limits")}

    @property
    def _limited(self) -> SystemSpec:
        return dataclasses.replace(self.spec, state_limits=self.settings.state_limits)

    def _solution(self) -> Policy | list[Any] | None:
        """A `ValueMPC`, or else the model for an `MPC` to plan on, and the planner's seed."""
        if self._policy is not None:
            return on_observations(self.decoding, self._policy)
        ready = self._improvements and self.cost is not None
        return [self._planning_model, self._plan_seed(self._improvements)] if ready else None

    def _policy_of(self, solution: Policy | list[Any] | None) -> Policy:
        """Until something is learned, it is the first policy or the safe action."""
        if isinstance(solution, Policy):
            return copy.deepcopy(solution)
        return self._first() if solution is None else self._controller(MPC, *solution)

    def _explore(self, policy: Policy) -> Policy:
        """After the first trial, an `MPC`'s model learns from each step as it goes."""
        rates = self.settings.rate_limits
        guard: dict[str, Any] = {"fallback": self.fallback, "rate_limits": rates}
        if isinstance(policy, MPC):
            return self._guarded(self._controller(ExploringMPC, policy.model, policy.seed), **guard)
        if isinstance(on_states(policy), ValueMPC):
            return self._guarded(policy, **guard)
        if self._improvements:  # no reward has shown the way yet
            curious = on_observations(self.decoding, self._curious())
            return RateLimited(self._guarded(curious, **guard), rates)
        guided = self.first_policy is not None
        return RateLimited(self._guarded(policy, self.exploration, guided=guided, **guard), rates)

    def _plan_seed(self, improvements: int) -> int:
        return int(np.random.default_rng([self.seed, improvements]).integers(2**31))

    def _controller(self, kind: type[MPC], model: ForwardModel, seed: int) -> MPC:
        assert self.cost is not None
        own: dict[str, Any] = {"planner": self.planner, "seed": seed}
        return kind(copy.copy(model), self.cost, **own, **vars(self.settings))

    def _simulate(self, policy: Policy, start: Array, steps: int, trial: int) -> Episode | None:
        # A `ValueMPC` does too well on the model that its value came from for that to be a test.
        if not self._improvements or self.cost is None or self._policy is not None:
            return None
        return simulate_policy(self._planning_model, policy, start, steps)

    def _assess(self, episode: Episode, trial: Trial) -> None:
        super()._assess(episode, trial)
        if self._improvements:
            decoded = self.decoding.episode(episode.completed(self.spec))
            trial.model_error = self._planning_model.error(decoded)
            trial.plant_seconds = len(episode) * self.model.spec.dt  # which may be a discovered one

    def _improve(self, rng: np.random.Generator) -> None:
        if not self._ends_in_value(self.model):
            model, body = self._fit(self.spec, self.episodes)
            if not self._ends_in_value(model):
                self.model, self.rigid_body, self._policy = model, body, None
                return
            problem = self._problem()
        else:
            model, body = self._fit_with_contacts(problem := self._problem())
        policy = None if problem.cost is None else self._value_mpc(body or model, problem, rng)
        self.model, self.rigid_body, self._policy = model, body, policy
        self.decoding, trial = problem.decoding, self.history[-1]
        trial.plant_seconds = trial.steps * model.spec.dt
        if policy is None:
            trial.remark("No reward has told states apart yet, so the next trial seeks new ones.")

    def _ends_in_value(self, model: Dynamics) -> bool:
        """Whether plans end in a learned value. `MPC` needs a goal to rest at, or smooth motion."""
        if self.planner == "auto" and not isinstance(self.cost, GoalCost | None):
            contacts = isinstance(model.regressor, Ensemble) and model.networks
            return contacts and not takes_time(self.cost)
        return self.cost is None or self.planner == "value"

    def _fit_with_contacts(self, problem: Problem) -> tuple[Dynamics, Dynamics | None]:
        """A mechanism does without the steps at its stops. Any other model must learn them."""
        if is_mechanism(problem.spec) and (self.rigid_body or not self._improvements):
            model, body = self._fit(problem.spec, smooth := problem.smooth)
            if body or sum(map(len, smooth)) == sum(map(len, problem.training)):
                return model, body
        return self._fit(problem.spec, problem.training)

    def _value_mpc(self, model: Dynamics, problem: Problem, rng: np.random.Generator) -> ValueMPC:
        last, memory = self._policy, model.for_control(coarse=False).memory
        former = last.networks if last and last.memory == memory else None
        world, networks = learn_value(model, problem, self.settings, former, rng)
        seed = self._plan_seed(self._improvements + 1)
        return ValueMPC(world, networks, seed, vars(self.settings))

    def state(self) -> dict[str, Any]:
        own = {"exploration": self.exploration, "planner": self.planner}
        return self._state(own | {"discover": self._discovers} | vars(self.settings), "_policy")
