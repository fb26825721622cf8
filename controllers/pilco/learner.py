"""The PILCO learner (after Deisenroth and Rasmussen, ICML 2011)."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from mbrl.costs import Cost, check_cost, step_costs
from mbrl.episode import Episode
from mbrl.errors import Array, InputError, as_count, as_positive, check_names
from mbrl.history import Trial
from mbrl.interaction import check_env, describe
from mbrl.learner import Learner
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.policies.explorer import Explorer
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.network import NetworkPolicy, check_network
from mbrl.rollout.forecast import Forecast
from mbrl.search import seeding
from mbrl.search.search import Engine, PolicySearch
from mbrl.search.starts import ByName, Starts
from mbrl.spec import SystemSpec
from mbrl.storage import given

LONGEST_HORIZON = 200  # [steps] by default; a policy that holds this long holds for good
BLIND_EXPLORATION, GUIDED_EXPLORATION = 0.7, 0.1


class PILCO(Learner):
    """Learns a feedback policy for `cost` from a few episodes on the plant.

    Args:
        cost: a built-in cost, or a torch function of states (..., n) and actions (..., m).
        first_policy: any callable to run in the first trial. By default that is noise alone.
        exploration: the noise in the first trial, as a share of half of each action's range:
            0.7, or 0.1 on top of a first policy. Later trials run the learned policy as it is.
        horizon: the steps that the search looks ahead; by default, those of the longest episode.
        start, start_spread: the state (or several) that episodes start in, and the standard
            deviation round it, by name or in order. By default both come from the episodes.
        network: "rbf", "linear", or a torch module as `NetworkPolicy` describes it.
        model: a `Dynamics` with another regressor or memory.
        rollouts, device: "compiled" on the CPU, or "torch" on any device.
        particles, iterations: of the gradient search.

    Attributes:
        model: the `Dynamics`, as last fitted.
        forecast, last_forecast: what is expected of the next trial, and what was of the last.
    """

    def __init__(
        self,
        spec: SystemSpec,
        cost: Cost,
        *,
        seed: int = 0,
        first_policy: Callable[[Array], Any] | None = None,
        exploration: float | None = None,
        horizon: int | None = None,
        start: ByName | None = None,
        start_spread: ByName | None = None,
        network: Literal["rbf", "linear"] | nn.Module = "rbf",
        model: Dynamics | None = None,
        rollouts: Literal["compiled", "torch"] = "compiled",
        device: str = "cpu",
        particles: int = Engine.particles,
        iterations: int = Engine.iterations,
    ) -> None:
        super().__init__(seed)
        check_cost(cost, spec)
        if spec.state_limits:
            spec.actuators.safe_action("A trial that leaves the state limits must be stopped")
        self.spec, self.cost, self.model = spec, cost, model or Dynamics(spec)
        self._first = FunctionPolicy(spec, first_policy, "first_policy")
        if exploration is None:
            exploration = BLIND_EXPLORATION if first_policy is None else GUIDED_EXPLORATION
        self.exploration = as_positive("exploration", exploration, or_zero=True)
        self.horizon = None if horizon is None else as_count("horizon", horizon)
        self.starts = Starts.read(spec, start, start_spread)
        if isinstance(network, str):
            check_names("network", [network], ["rbf", "linear"])
        self.network = network if isinstance(network, str) else check_network(network, spec)
        check_names("rollouts", [rollouts], ["compiled", "torch"])
        counts = as_count("particles", particles, 2), as_count("iterations", iterations)
        self.engine = Engine(rollouts, str(torch.device(device)), *counts)
        self._policy: NetworkPolicy | None = None
        self.forecast: Forecast | None = None
        self.last_forecast: Forecast | None = None

    @classmethod
    def from_env(cls, env: gym.Env, cost: Cost | None = None, **settings: Any) -> Self:
        """A learner with the environment's own `system_spec` and, unless one is given, `cost`."""
        spec, own_cost = describe(env)
        if cost is None and own_cost is None:
            raise InputError("The environment has no `cost`. Pass one: from_env(env, cost).")
        return cls(spec, cost or own_cost, **settings)

    @property
    def policy(self) -> Policy:
        """Until the first `improve`, this is the first policy or the safe action."""
        return copy.copy(self._first) if self._policy is None else copy.deepcopy(self._policy)

    @property
    def explorer(self) -> Policy:
        if self._policy is None:
            return Explorer(self.policy, self.exploration, self._seed("explore"))
        return self.policy

    def _check_env(self, env: gym.Env) -> None:
        check_env(env, self.spec)

    def _assess(self, episode: Episode, trial: Trial) -> None:
        episode.check(self.spec)
        trial.cost = float(step_costs(self.cost, episode).sum())
        trial.plant_seconds = len(episode) * self.spec.dt
        if self.forecast is not None:
            trial.model_error = self.model.error(episode)
            if (last := len(episode) - 1) < len(self.forecast.cost):
                trial.predicted_cost = float(self.forecast.cost[last])
                trial.predicted_spread = float(self.forecast.spread[last])
        for state in episode.observations[-2:]:
            if not trial.note and (broken := self.spec.broken_limit(state)):
                trial.note = f"Ended after {len(episode)} steps: {broken}."

    def _improve(self, rng: np.random.Generator) -> None:
        model = copy.copy(self.model).fit(self.episodes)
        horizon = self.horizon or self._horizon()
        search = PolicySearch(
            model, self.cost, self.episodes, horizon, rng, self.starts, self.engine
        )
        policy = search.improve(self._candidates(search))
        forecast = Forecast.of(search.rollout(policy, 256), policy, self.cost)
        if self._learned_from < len(self.history):
            self.last_forecast = self.forecast
        self.model, self._policy, self.forecast = model, policy, forecast

    def _horizon(self) -> int:
        """An episode that was cut short says little of how long the task is."""
        lengths = [len(episode) for episode in self.episodes]
        if all(episode.terminated for episode in self.episodes):
            lengths.append(max(60, 2 * max(lengths)))
        return min(max(lengths), LONGEST_HORIZON)

    def _candidates(self, search: PolicySearch) -> list[NetworkPolicy]:
        """The policy so far, if it still fits the model, and fresh ones from the planner."""
        old, model = self._policy, search.model
        kept = [old] if old and (old.memory == model.memory or not old.memory.depth) else []
        if self.network == "rbf":
            return [*kept, *search.seeds()]
        if self.network == "linear":
            return [*kept, seeding.linear(model, search.planner.hold)]
        # A foreign network is slow to roll out, so it first copies a policy that was quick to find.
        assert isinstance(self.network, nn.Module)
        teacher = search.improve(search.seeds())
        origin, scale = (part[: self.spec.n_states] for part in (teacher.origin, teacher.scale))
        pupil = NetworkPolicy(self.spec, copy.deepcopy(self.network), origin, scale)
        states = search.rollout(teacher, 128, holding=True).states.flatten(0, 1)
        states = states + torch.tensor(
            0.03 * teacher.scale * search.rng.standard_normal(states.shape)
        )
        seeding.imitate(pupil, states, teacher.drive(states).detach(), search.rng)
        return [*kept, pupil]

    def state(self) -> dict[str, Any]:
        settings = {
            "spec": self.spec,
            "cost": given("cost", self.cost),
            # Once a policy is learned the first one is never run again, so `load` needn't ask.
            "first_policy": None if self._policy else given("first_policy", self._first.function),
            "exploration": self.exploration,
            "horizon": self.horizon,
            "start": self.starts.states,
            "start_spread": self.starts.spread,
            "network": self.network
            if isinstance(self.network, str)
            else given("network", self.network),
            "model": self.model,
            **dataclasses.asdict(self.engine),
        }
        return self._state(settings, "_policy", "forecast", "last_forecast")
