"""The PILCO learner (after Deisenroth and Rasmussen, ICML 2011)."""

import copy
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.pilco.diagnosis import diagnose, has_stalled
from controllers.pilco.improvement import by_moments, by_particles, still_fit
from controllers.pilco.settings import Settings
from mbrl.core.devices import device_or_cpu
from mbrl.core.errors import Array
from mbrl.learner.environment.tasks import longest_repeat
from mbrl.learner.history import Trial
from mbrl.learner.incumbent import Incumbent
from mbrl.learner.model_learner import ModelLearner
from mbrl.learner.outcome import SOLVED
from mbrl.learner.problem import Problem
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.models.base import ForwardModel
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.policies.decoded import DecodedPolicy, on_observations, on_states
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.tube import InTube
from mbrl.rollout.closed_loop import rehearse, simulate_policy
from mbrl.rollout.forecast import BAND, Forecast
from mbrl.rollout.moments.path import gp_of
from mbrl.search.search import PolicySearch
from mbrl.search.starts import Starts
from mbrl.system.costs import Cost, GoalCost, check_cost, step_costs
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec

# By default, this many steps of the plan or seconds, whichever is longer, up to that many steps.
# A policy that holds so long holds for good.
HORIZON_STEPS, HORIZON_TIME, MOST_STEPS = 200, 4.0, 1000
PARTICLES = 64  # in a forecast
SHORTEST_GUESS = 60  # [steps] the horizon while every episode has been cut short
SCARCE = 8  # data is scarce below this many steps for each state and action
CLEARLY = 0.1  # the share of a loss by which one policy outdoes another
OUTDONE = "The policy of trial {} worked there, but the new one should serve other starts better."
NO_REWARD = "No reward has told one state from another yet, so the next trial seeks new states."


class PILCO(ModelLearner, kind="PILCO"):
    """Learns a feedback policy from a few episodes on the plant.

    Args:
        cost: a built-in cost, or a torch function of states (..., n) and actions (..., m).
            Without one, it is learned from the episodes' rewards.
        model: a `Dynamics` with another regressor or memory.
        settings: as `Settings` lists them.

    Attributes:
        model: the `Dynamics`, as last fitted.
        rigid_body: the model that the search used in its place, if the plant seems to be one.
        forecast, last_forecast: what is expected of the next trial, and what was of the last.
        decoding: from observations to the model's states. They differ only with `discover`.
    """

    def __init__(
        self,
        spec: SystemSpec,
        cost: Cost | None = None,
        seed: int = 0,
        *,
        model: Dynamics | None = None,
        **settings: Any,
    ) -> None:
        self.settings = own = Settings.read(spec, cost, **settings)
        super().__init__(
            spec,
            cost,
            seed,
            model,
            first_policy=own.first_policy,
            fallback=own.fallback,
            rigid_body=own.rigid_body,
            discovers=own.discover,
        )
        if cost is not None:
            check_cost(cost, spec)
        if own.propagation == "moments":
            gp_of(self.model)
            self.model.networks = False
        self._policy: NetworkPolicy | None = None
        self.forecast: Forecast | None = None
        self.last_forecast: Forecast | None = None
        self._predicts_cost = cost is not None
        self._learned_cost: Cost | None = None

    @classmethod
    def _when_told_nothing(cls, env: gym.Env, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("model") is not None or not isinstance(settings.get("network", ""), str):
            return {}
        own_clock = any(settings.get(name) for name in ("first_policy", "horizon"))
        plain = not settings.get("discover", True)
        return {"discover": True, "repeat": 1 if own_clock or plain else longest_repeat(env)}

    def _solution(self) -> Policy | None:
        return None if self._policy is None else on_observations(self.decoding, self._policy)

    def _policy_of(self, solution: Policy | None) -> Policy:
        return self._first() if solution is None else copy.deepcopy(solution)

    def _explore(self, policy: Policy) -> Policy:
        noise = self.settings.exploration or 0.0
        decoding = policy.decoding if isinstance(policy, DecodedPolicy) else None
        if self._improvements and self._policy is None:  # no reward has shown the way yet
            decoding, policy, noise = self.decoding, self._curious(), 0.0
        elif self._policy is not None and self._ended_by_luck():
            decoding, policy = None, self._first()
        elif self._policy is not None:
            self._set_goal_for(policy, len(self.history) + 1)
            size = self.spec.n_states + self.spec.n_actions
            scarce = sum(map(len, self.episodes)) < SCARCE * size
            noise *= (scarce or self.history[-1].stalled == "search") / 4
        elif (repeat := self.settings.repeat) > 1:
            decoding = replace(Decoding.identity(self.spec), repeat=repeat)
        if isinstance(policy, NetworkPolicy) and self.spec.state_limits:
            policy = self._watched(policy)
        guided = bool(self._improvements) or self.first_policy is not None
        guard: dict[str, Any] = {"guided": guided, "fallback": self.fallback}
        policy = self._guarded(
            on_states(policy), noise, **guard, repeat=decoding.repeat if decoding else 1
        )
        return on_observations(decoding, policy) if decoding else policy

    def _ended_by_luck(self) -> bool:
        """Whether chance successes have ended all episodes before a model could be learned."""
        size = self.spec.n_states + self.spec.n_actions
        few = sum(map(len, self.episodes)) < SCARCE / 4 * size
        return few and self.cost is None and all(trial.worked for trial in self.history)

    def _watched(self, policy: NetworkPolicy) -> Policy:
        """`policy` in the tube that the model forecasts for it, which the limit guard respects."""
        model, rng = self._planning_model, self._rng("tube")
        if self.forecast is None:
            return policy
        bands = self.forecast.states
        if self._next_version != len(self._earlier):  # that forecast is of another policy
            starts = Starts.read(self.spec, self.settings.start, self.settings.start_spread)
            starts = starts.fitted(model, as_episodes(self.episodes, self.spec))
            steps, engine = len(self.forecast.cost), self.settings.engine
            paths = rehearse(model, policy, starts.sample(PARTICLES, rng), steps, rng, engine)
            bands = np.quantile(paths.states[..., : self.spec.n_states].numpy(), BAND, axis=0)
        return InTube(policy, self.spec, bands, model.fitted.sensor_sd)

    def _set_goal_for(self, policy: Policy, trial: int) -> None:
        if isinstance(policy, NetworkPolicy) and self.settings.goals:
            policy.set_goal(self.settings.goal_of_trial(trial))

    def _simulate(self, policy: Policy, start: Array, steps: int, trial: int) -> Episode | None:
        if self._policy is None or not self._predicts_cost:
            return None
        self._set_goal_for(policy, trial)
        model, decoding = self._planning_model, self.decoding
        episode = simulate_policy(model, policy, start, steps, decoding)
        if self.cost is None:
            if self._learned_cost is None:
                return None
            decoded = replace(decoding, repeat=1).episode(episode)
            episode.rewards = -step_costs(self._learned_cost, decoded)
        return episode

    def _assess(self, episode: Episode, trial: Trial) -> None:
        super()._assess(episode, trial)
        trial.plant_seconds, repeat = len(episode) * self._plant_step, self.decoding.repeat
        if self._improvements:
            decoded = self.decoding.episode(episode.completed(self.spec))
            trial.model_error = self._planning_model.error(decoded)
            forecast, last = self.forecast, len(decoded) - 1
            if forecast and self._predicts_cost and last < len(forecast.cost):
                trial.predicted_cost = repeat * float(forecast.cost[last])
                trial.predicted_spread = repeat * float(forecast.spread[last])

    @property
    def _plant_step(self) -> float:
        """[s], which may have been discovered."""
        return self.model.spec.dt / self.decoding.repeat

    def _improve(self, rng: np.random.Generator) -> None:
        problem, trial = self._problem(self.settings.repeat), self.history[-1]
        model, body = self._fit(problem.spec, problem.smooth)
        if problem.cost is None:
            self.model, self.rigid_body, self.decoding = model, body, problem.decoding
            self._policy, trial.plant_seconds = None, trial.steps * self._plant_step
            trial.remark(NO_REWARD)
            return
        search = self._search(body or model, problem, rng)
        policy, forecast = self._optimise(search)
        promised = self.forecast if self._learned_from < len(self.history) else self.last_forecast
        stalled, advice = "", ""
        if promised is not None and self._has_stalled():
            stalled, advice = diagnose(search, policy, promised, self.history, mechanism=bool(body))
        outdone = self.settings.propagation == "particles" and self._is_outdone(search, policy)

        same_states = problem.spec.states == self.decoding.spec.states
        self.model, self.rigid_body, self.decoding = model, body, problem.decoding
        self._policy, self.forecast = policy, forecast
        self.last_forecast = promised if same_states else None
        predicts = isinstance(problem.cost, LearnedCost) and problem.cost.form != "shaped"
        self._learned_cost = problem.cost if predicts else None
        self._predicts_cost = self.cost is not None or predicts
        trial.plant_seconds = trial.steps * self._plant_step
        if outdone and self._incumbent and self._bears_out(self._incumbent, search):
            self._release(trial, OUTDONE.format(self._incumbent.trial))
        if stalled and not trial.stalled:
            trial.stalled = stalled
            trial.remark(advice)

    def _optimise(self, search: PolicySearch) -> tuple[NetworkPolicy, Forecast]:
        if self.settings.propagation == "moments":
            return by_moments(search, self._networks())
        # New plans that brought no gain last time won't now, unless there may be a new context.
        settled = self._incumbent is not None and self._incumbent.idle > 0
        replan = not settled or bool(search.model.spec.context)
        policy = by_particles(search, self.settings.network, self._networks(), replan=replan)
        return policy, self._forecast(search, policy)

    def _has_stalled(self) -> bool:
        if self.history[-1].worked:
            return False
        outcomes = [self._outcome(episode, i) for i, episode in enumerate(self.episodes, 1)]
        return has_stalled([outcome.loss for outcome in outcomes if outcome])

    def _is_outdone(self, search: PolicySearch, policy: NetworkPolicy) -> bool:
        """Whether, over starts or goals that differ widely, `policy` clearly beats the proven one.

        A trial proves a policy only from its own start, which may have been an easy one.
        """
        proven = on_states(self.policy)
        if not (self._incumbent and search.varies and isinstance(proven, NetworkPolicy)):
            return False
        if not (kept := still_fit([proven], search)):
            return bool(search.model.spec.context)  # it knows other states, and fewer goals
        old, new = search.scores([*kept, policy], search.batch(2 * PARTICLES))
        return bool(new < old - CLEARLY * abs(old))

    def _bears_out(self, best: Incumbent, search: PolicySearch) -> bool:
        """Whether the model agrees with the plant on the proven policy's trial."""
        expected = self._expected(self.policy, best.trial)
        if expected is None:  # then only a new goal is reason enough to distrust a trial
            return bool(self.model.spec.context)
        return abs(expected.cost - best.costs[0]) < SOLVED * search.goal.cost_range

    def _networks(self) -> list[NetworkPolicy]:
        """Where a search may start: from the proven policy, and from the newest."""
        proven = on_states(self.policy) if self._incumbent else None
        return [p for p in (proven, self._policy) if isinstance(p, NetworkPolicy)]

    def _search(
        self, model: ForwardModel, problem: Problem, rng: np.random.Generator
    ) -> PolicySearch:
        """The search problem, in the model's states."""
        settings, decoding, episodes = self.settings, problem.decoding, problem.episodes
        starts, cost = Starts.read(self.spec, settings.start, settings.start_spread), problem.cost
        if isinstance(cost, GoalCost):
            cost = cost.with_goal(settings.middle_goal)
        assert cost is not None
        starts = Starts(
            None if starts.states is None else decoding.decode(starts.states),
            None if starts.spread is None else starts.spread[decoding.columns],
        )
        longest = max(map(len, episodes))
        stride = model.for_control().fitted.stride
        timed = min(round(HORIZON_TIME / model.spec.dt), MOST_STEPS * stride)
        horizon = max(2 * longest, SHORTEST_GUESS * stride) if all(problem.failed) else longest
        horizon = min(horizon, max(HORIZON_STEPS * stride, timed))
        return PolicySearch(
            model,
            cost,
            episodes,
            settings.horizon or horizon,
            rng,
            starts,
            settings.engine,
            problem.stops | problem.limits,
            settings.goals,
            adversary=settings.adversary,
        )

    def _forecast(self, search: PolicySearch, policy: NetworkPolicy) -> Forecast:
        cost, goal = search.objective.cost, self.settings.goal_of_trial(len(self.history) + 1)
        if goal and isinstance(cost, GoalCost):
            policy, cost = copy.copy(policy), cost.with_goal(goal)
            policy.set_goal(goal)
        return Forecast.of(search.at_full_rate(policy, PARTICLES), policy, cost)

    def _step_costs(self, episode: Episode, trial: int) -> Array:
        if isinstance(self.cost, GoalCost):
            return step_costs(self.cost.with_goal(self.settings.goal_of_trial(trial)), episode)
        return super()._step_costs(episode, trial)

    def state(self) -> dict[str, Any]:
        learned = "_policy", "forecast", "last_forecast", "_predicts_cost", "_learned_cost"
        return self._state(self.settings.state(), *learned)

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        state["settings"]["device"] = device_or_cpu(state["settings"]["device"])
        return super().restore(state)
