"""Fitted Q-iteration as a learner: run, add, imagine, back up."""

import copy
import math
from dataclasses import replace
from enum import StrEnum
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.qlearning.choices import CUTS, ActionGrid, categories
from controllers.qlearning.dyna import DynaRollouts
from controllers.qlearning.model import USABLE, DynaModel
from controllers.qlearning.policy import QExplorer, QPolicy
from controllers.qlearning.replay import (
    is_finite_problem,
    real_batch,
    replayed,
    tells_states_apart,
)
from controllers.qlearning.settings import Settings
from mbrl.core.devices import device_or_cpu
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.learner.environment.tasks import spec_of, task_of
from mbrl.learner.history import Trial
from mbrl.learner.incumbent import Incumbent
from mbrl.learner.outcome import Outcome
from mbrl.learner.rewards.endings import clear_failures, failures
from mbrl.learner.state_learner import StateLearner
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.system.costs import Cost, GoalCost, takes_time
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec
from mbrl.values.heads import HEADS
from mbrl.values.network import QNetwork
from mbrl.values.q import Batch, QFunction
from mbrl.values.table import QTable

ITERATIONS, STEPS_EACH = (20, 50), 5  # the fewest and the most after a trial; new steps for each
FIRST_MODEL = 60  # [steps]
PATIENCE = 2  # trials without a gain, after which Q is refined
RECENT = 8  # trials of a policy as it is, with which a new one is compared
OPTIMISM = 3.0  # of the largest cost of a step
OPTIMISTIC_REFINEMENTS = 2  # at most: in finer cells, every step would be a new one
STORED_AS = {"_optimistic": "_scout", "_dyna": "_world"}  # attributes, and their keys in files


class Behaviour(StrEnum):
    """The behaviour policy of a trial. Files hold the values."""

    OPTIMISTIC = "scout"  # a second table, with a count-based exploration bonus
    EPSILON_GREEDY = "noise"
    GREEDY = "test"


class QLearner(StateLearner, kind="QLearner"):
    """Learns the value of each action in each state, and takes the best.

    Some trials explore, and the others try the newest policy as it is.

    Args:
        cost: a built-in cost, or a torch function of states (..., n) and actions (..., m).
            Without one, it is minus the episodes' rewards.
        settings: `q`, `imagine` and the others that `Settings` describes.
    """

    takes_discrete_actions = takes_discrete_states = True

    def __init__(
        self, spec: SystemSpec, cost: Cost | None = None, *, seed: int = 0, **settings: Any
    ) -> None:
        super().__init__(spec, cost, seed)
        self.settings = Settings.read(len(ActionGrid(spec.actuators, len(CUTS))), **settings)
        if cost is not None and takes_time(cost):
            raise InputError("A Q-function can't follow a cost that takes the time. MPC can.")
        self._policy: QPolicy | None = None
        self._optimistic: QPolicy | None = None
        self._dyna: DynaModel | None = None
        self._refinements: list[int] = []  # the trials after which they came
        self._next = Behaviour.EPSILON_GREEDY

    @classmethod
    def from_env(cls, env: gym.Env, cost: Cost | None = None, **settings: Any) -> Self:
        """A learner for any environment whose spaces hold numbers, discrete or continuous."""
        if (spec := task_of(env)[0]) is not None:
            return cls(spec, cost, **settings)
        if isinstance(cost, GoalCost):
            return cls(cost.spec, cost, **settings)
        return cls(spec_of(env), cost, **{"discover": True} | settings)

    @property
    def model(self) -> Dynamics | None:
        """The one that imagines steps, as last fitted."""
        return self._dyna.model if self._dyna else None

    def _solution(self) -> QPolicy | None:
        return self._policy

    def _policy_of(self, solution: QPolicy | None) -> Policy:
        if solution is None:
            return QPolicy(Memory(self.spec), None, 0)
        return QPolicy(solution.memory, copy.deepcopy(solution.q), solution.fineness)

    def _explore(self, policy: Policy) -> Policy:
        if self._next != Behaviour.GREEDY:
            guide = self._optimistic if self._next == Behaviour.OPTIMISTIC else policy
            assert isinstance(guide, QPolicy)
            chance = 1.0 if guide.q is None else self.settings.exploration
            policy = QExplorer(**guide.state(), chance=chance, seed=self._seed("explore"))
        return self._guarded(policy) if self.spec.state_limits else policy

    def _assess(self, episode: Episode, trial: Trial) -> None:
        super()._assess(episode, trial)
        trial.details["exploring"] = self._next != Behaviour.GREEDY

    def _step_costs(self, episode: Episode, trial: int) -> Array:
        return self._costs_or_rewards(episode)

    def _improve(self, rng: np.random.Generator) -> None:
        trial, policy, optimistic = self.history[-1], self._policy, self._optimistic
        refinements = self._refinements + [trial.trial] * self._has_levelled_off()
        batch, dyna, blank = self._batch(len(refinements) // 3, rng)
        guided = tells_states_apart(batch.steps)
        if guided or np.ptp(batch.steps.costs):
            policy = self._fitted(policy, blank, batch, len(refinements), rng)
        following = self._behaviour(trial.trial + 1, batch) if guided else Behaviour.OPTIMISTIC
        if following == Behaviour.OPTIMISTIC:
            bonus, even = (
                OPTIMISM * (abs(batch.steps.costs).max() or 1.0),
                np.ones(len(batch.steps)),
            )
            with_bonus = replace(batch, relevance=even, cautious=False, optimism=bonus)
            times = min(len(refinements), OPTIMISTIC_REFINEMENTS)
            optimistic = self._fitted(optimistic, blank, with_bonus, times, rng)
        self._policy, self._optimistic, self._next = policy, optimistic, following
        self._dyna, self._refinements = dyna, refinements
        trial.details["imagining"] = bool(batch.imagine)
        trial.details |= policy.q.details if policy and policy.q else {}
        if not guided:
            trial.remark("No reward has told states apart yet, so the next trial seeks new ones.")

    def _behaviour(self, trial: int, batch: Batch) -> Behaviour:
        """A good model tries other actions in the plant's place, so then few trials explore."""
        period = 4 if batch.imagine else 2
        if self.spec.discrete_states:  # nothing generalises, so each action must be tried
            return Behaviour.OPTIMISTIC if trial % 4 else Behaviour.GREEDY
        if trial % period != 1:
            return Behaviour.GREEDY
        return Behaviour.OPTIMISTIC if trial // period % 2 else Behaviour.EPSILON_GREEDY

    def _batch(
        self, fineness: int, rng: np.random.Generator
    ) -> tuple[Batch, DynaModel | None, QPolicy]:
        """What to learn from, the model, and a policy that has its layout but no Q-function."""
        chosen = replayed([t.steps for t in self.history], [t.cost or 0 for t in self.history], rng)
        episodes = as_episodes([self.episodes[i] for i in chosen], self.spec)
        blank = QPolicy(Memory(self.spec, derived=episodes[0].derived), None, fineness)
        own, choices, costs = self.settings, blank.choices, self._learned_costs(episodes)
        batch = real_batch(self.spec, choices, episodes, costs, [*chosen.values()], own.discount)
        batch = replace(batch, device=own.device)
        if self.spec.discrete_states or is_finite_problem(batch.steps):
            return batch, None, blank
        cautious = own.q != "table" or any(clear_failures(episodes, costs))
        batch = replace(batch, cautious=cautious)
        dyna, steps = self._dyna, sum(trial.steps for trial in self.history)
        if own.imagine and steps >= FIRST_MODEL and (not dyna or dyna.is_due(episodes, steps)):
            dyna = DynaModel.fit(self.spec, episodes, own.discover, steps, rng)
        if dyna and dyna.error(episodes) < USABLE:
            observations = np.vstack([e.observations[:-1] for e in episodes])
            batch = replace(batch, imagine=DynaRollouts(dyna, choices, batch, observations, rng))
        return batch, dyna, blank

    def _fitted(
        self,
        former: QPolicy | None,
        blank: QPolicy,
        batch: Batch,
        refinements: int,
        rng: np.random.Generator,
    ) -> QPolicy:
        """A policy whose Q-function goes on from the `former` one's."""
        former = former or blank
        q = former.q or self._untrained(len(blank.choices), batch, rng)
        q = q.refined(refinements, former.choices.numbers(blank.choices.actions))
        fresh = self.history[self._learned_from :]
        most = ITERATIONS[1] * min(max(len(fresh), 1), 10)
        iterations = min(max(sum(t.steps for t in fresh) / STEPS_EACH, ITERATIONS[0]), most)
        q = q.fitted(batch, math.ceil(self.settings.effort * iterations), rng)
        return QPolicy(blank.memory, q, blank.fineness)

    def _untrained(self, actions: int, real: Batch, rng: np.random.Generator) -> QFunction:
        own, discrete = self.settings, categories(self.spec)
        if own.q == "table" or real.optimism:  # only a table counts visits
            return QTable.empty(discrete, actions, own.coarsest, own.finest, own.max_entries)
        return QNetwork.untrained(discrete, actions, HEADS[own.q], real, rng)

    def _learned_costs(self, episodes: list[Episode]) -> list[Array]:
        """A broken limit, or a failure under a stated cost, mustn't be a way out of paying."""
        costs = [self._costs_or_rewards(episode) for episode in episodes]
        worst = max(max(c.max() for c in costs), 0) + (np.ptp(np.concatenate(costs)) or 1)
        for episode, own, failed in zip(episodes, costs, failures(episodes, costs), strict=True):
            broken = self.spec.broken_limit(episode.observations[-1])
            if episode.terminated and (broken or (failed and self.cost is not None)):
                own[-1] += worst / (1 - self.settings.discount)
        return costs

    def _has_levelled_off(self) -> bool:
        """Whether the last few trials have done no better than the others since a refinement."""
        costs = [t.cost or 0 for t in self.history[max(self._refinements, default=0) :]]
        return len(costs) > PATIENCE and min(costs[-PATIENCE:]) >= min(costs[:-PATIENCE])

    def _outcome(self, episode: Episode, trial: int) -> Outcome:
        episodes = [e.completed(self.spec) for e in (*self.episodes[-50:], episode)]
        costs = [self._costs_or_rewards(e) for e in episodes]
        failed, own = clear_failures(episodes, costs), episodes[-1]
        broken = bool(self.spec.state_limits) and any(map(self.spec.broken_limit, own.observations))
        if own.terminated or any(
            e.terminated and not f for e, f in zip(episodes, failed, strict=True)
        ):
            worked = own.terminated and not failed[-1]
        else:
            worked = Outcome.judge(episodes, costs, *self._cost_range(episodes)).worked
            every = np.concatenate(costs)  # the usual cost at each step is no success
            worked &= not np.median(every) == every.min() > 0
        return Outcome(worked and not broken, float(costs[-1].sum()), 0.0)

    def _suspects(self, episode: Episode, trial: Trial) -> list[tuple[int, Policy]]:
        """An exploring trial proves no policy, so it needs no replay."""
        return [] if trial.details["exploring"] else super()._suspects(episode, trial)

    def _rank(self, version: int, outcome: Outcome, trial: Trial) -> None:
        """Trust the newest policy that has worked, and done as well as is usual of late.

        The keeper's own rule would hold on to one lucky trial, since an earlier Q-function never
        runs again. And it would call learning converged on each of Q-learning's plateaus.
        """
        if trial.details["exploring"] or self._solutions[version] is None:
            return
        tests = [t.cost or 0 for t in self.history if not t.details["exploring"]][-RECENT:]
        if outcome.worked and outcome.cost <= np.median(tests):
            self._incumbent = Incumbent(version, trial.trial, outcome.floor, [outcome.cost])

    def _supersede(self, former: Any, trial: Trial) -> None:
        """Of the earlier solutions, only the one that is trusted is kept."""
        best = self._incumbent.version if self._incumbent else None
        self._earlier = [s if i == best else None for i, s in enumerate([*self._earlier, former])]

    def state(self) -> dict[str, Any]:
        own = {"spec": self.spec, "cost": given("cost", self.cost), **vars(self.settings)}
        state = self._state(own, "_policy", "_refinements", "_next")
        state["learned"] |= {key: getattr(self, name) for name, key in STORED_AS.items()}
        return state

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        settings, learned = state["settings"], state["learned"]
        settings["device"] = device_or_cpu(settings.get("device", "cpu"))
        learned |= {name: learned.pop(key) for name, key in STORED_AS.items()}
        return super().restore(state)
