"""Fitted Q-iteration as a learner: run, add, imagine, back up."""

import math
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.qlearning.choices import CUTS, Choices, categories
from controllers.qlearning.experience import lost, real_batch, recall, tells_states_apart
from controllers.qlearning.imagination import GOOD, USABLE, Imagination, World
from controllers.qlearning.policy import QExplorer, QPolicy
from controllers.qlearning.settings import Settings
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.learner.endings import failures
from mbrl.learner.history import Trial
from mbrl.learner.incumbent import Incumbent
from mbrl.learner.outcome import Outcome
from mbrl.learner.state_learner import StateLearner
from mbrl.learner.tasks import spec_of, task_of
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.system.costs import Cost, GoalCost, step_costs, takes_time
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec
from mbrl.values.heads import HEADS
from mbrl.values.network import QNetwork
from mbrl.values.q import Batch, QFunction
from mbrl.values.table import QTable

ITERATIONS = 20, 50  # in an improvement: the fewest, and the most for a trial
STEPS_EACH = 5  # new steps for each iteration
IMAGINED = 12_000  # steps in an improvement
FIRST_MODEL, GROWTH = 60, 1.6  # [steps]; the factor on their number after which it is refitted
PATIENCE = 2  # trials without a gain, after which Q is refined
SCOUT = 2  # refinements of the exploring table: in finer cells, every step would be a new one
RECENT = 8  # trials that a new one is compared with
OPTIMISM = 3.0  # of the largest cost


class QLearner(StateLearner, kind="QLearner"):
    """Learns the value of each action in each state, and takes the best.

    Trials take turns: one explores, and the next tries the newest policy as it is.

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
        self.settings = Settings.read(len(Choices(spec.actuators, len(CUTS))), **settings)
        if cost is not None and takes_time(cost):
            raise InputError("A Q-function can't follow a cost that takes the time. MPC can.")
        self._policy: QPolicy | None = None
        self._scout: QPolicy | None = None
        self._world: World | None = None
        self._refinements: list[int] = []  # the trials after which they came
        self._guided = self._scouts = False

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
        return self._world and self._world.model

    def _solution(self) -> QPolicy | None:
        return self._policy

    def _policy_of(self, solution: QPolicy | None) -> Policy:
        if solution is None:
            return QPolicy(Memory(self.spec), None, 0)
        return QPolicy(**solution.state())

    def _explores(self, trial: int) -> bool:
        return not self._guided or trial % 2 == 1

    def _explore(self, policy: Policy) -> Policy:
        if self._explores(len(self.history) + 1):
            guide = self._scout if self._scouts else policy
            assert isinstance(guide, QPolicy)
            chance = 1.0 if guide.q is None else self.settings.exploration
            policy = QExplorer(**guide.state(), chance=chance, seed=self._seed("explore"))
        return self._guarded(policy) if self.spec.state_limits else policy

    def _step_costs(self, episode: Episode, trial: int) -> Array:
        if self.cost is not None:
            return step_costs(self.cost, episode)
        if episode.rewards is None:
            raise InputError("The episode has no rewards, and the learner no cost. Give either.")
        return -episode.rewards

    def _improve(self, rng: np.random.Generator) -> None:
        own, trial, policy, scout = self.settings, self.history[-1], self._policy, self._scout
        chosen = recall([t.steps for t in self.history], [t.cost or 0 for t in self.history], rng)
        episodes = as_episodes([self.episodes[i] for i in chosen], self.spec)
        refinements = self._refinements + [trial.trial] * self._has_levelled_off()
        choices = Choices(self.spec.actuators, fineness := len(refinements) // 3)
        costs = self._learned_costs(episodes)
        real = real_batch(self.spec, choices, episodes, costs, [*chosen.values()], own.discount)
        world, trusted = self._refitted(episodes, rng)
        observations = np.vstack([e.observations[:-1] for e in episodes])
        imagination = Imagination(world, choices, real, observations, rng) if trusted else None
        fails = any(lost(episodes, costs))
        fresh = sum(t.steps for t in self.history[self._learned_from :])
        most = ITERATIONS[1] * min(max(len(self.history) - self._learned_from, 1), 10)
        iterations = math.ceil(own.effort * min(max(fresh / STEPS_EACH, ITERATIONS[0]), most))

        def fitted(former: QPolicy | None, kind: str, optimism: float = 0.0) -> QPolicy:
            q = former.q if former else self._untrained(kind, len(choices), real, rng)
            parents = (former.choices if former else choices).numbers(choices.actions)
            q = q.refined(min(len(refinements), SCOUT) if optimism else len(refinements), parents)
            q = replace(q, optimism=optimism) if optimism else q
            batch = (
                imagination.batch(q, IMAGINED, rng, wary=fails and not optimism)
                if imagination
                else real
            )
            memory = Memory(self.spec, derived=episodes[0].derived)
            return QPolicy(memory, q.fitted(batch, iterations, rng), fineness)

        guided = tells_states_apart(real.steps)
        if guided or np.ptp(real.steps.costs):
            policy = fitted(policy, own.q)
        scouts = not guided or (trial.trial % 2 == 0 and (own.q == "table" or not self._incumbent))
        if scouts:
            scout = fitted(scout, "table", OPTIMISM * (abs(real.steps.costs).max() or 1.0))
        self._policy, self._scout, self._world, self._refinements = (
            policy,
            scout,
            world,
            refinements,
        )
        self._guided, self._scouts = guided, scouts
        if policy and isinstance(policy.q, QTable):
            trial.details |= {"entries": policy.q.entries, "side": policy.q.grids.sides[-1]}
        trial.details["imagined"] = trusted

    def _untrained(
        self, kind: str, actions: int, real: Batch, rng: np.random.Generator
    ) -> QFunction:
        own, discrete = self.settings, categories(self.spec)
        if kind == "table":
            return QTable.empty(discrete, actions, own.coarsest, own.finest, own.max_entries)
        return QNetwork.untrained(discrete, actions, HEADS[kind], real, rng)

    def _learned_costs(self, episodes: list[Episode]) -> list[Array]:
        """A broken limit, or a failure under a stated cost, mustn't be a way out of paying."""
        costs = [self._step_costs(episode, 0) for episode in episodes]
        worst = max(max(c.max() for c in costs), 0) + (np.ptp(np.concatenate(costs)) or 1)
        for episode, own, failed in zip(episodes, costs, failures(episodes, costs), strict=True):
            broken = self.spec.broken_limit(episode.observations[-1])
            if episode.terminated and (broken or (failed and self.cost is not None)):
                own[-1] += worst / (1 - self.settings.discount)
        return costs

    def _refitted(
        self, episodes: list[Episode], rng: np.random.Generator
    ) -> tuple[World | None, bool]:
        """The model, refitted ever more seldom, and whether it has earned a say."""
        world, steps = self._world, sum(trial.steps for trial in self.history)
        if not self.settings.imagine or self.spec.discrete_states or steps < FIRST_MODEL:
            return None, False
        error = world.error(episodes) if world else np.inf
        if error > GOOD / 4 and (world is None or steps >= GROWTH * world.steps):
            world = World.fit(self.spec, episodes, self.settings.discover, steps, rng)
            error = world.error(episodes)
        return world, error < USABLE

    def _has_levelled_off(self) -> bool:
        """Whether the last few trials have done no better than the others since a refinement."""
        costs = [t.cost or 0 for t in self.history[max(self._refinements, default=0) :]]
        return len(costs) > PATIENCE and min(costs[-PATIENCE:]) >= min(costs[:-PATIENCE])

    def _outcome(self, episode: Episode, trial: int) -> Outcome:
        episodes = [e.completed(self.spec) for e in (*self.episodes[-50:], episode)]
        costs = [self._step_costs(e, 0) for e in episodes]
        failed, own = lost(episodes, costs), episodes[-1]
        broken = bool(self.spec.state_limits) and any(map(self.spec.broken_limit, own.observations))
        if own.terminated or any(e.terminated and not f for e, f in zip(episodes, failed)):
            worked = own.terminated and not failed[-1]
        else:
            worked = Outcome.judge(episodes, costs, *self._cost_range(episodes)).worked
        return Outcome(worked and not broken, float(costs[-1].sum()), 0.0)

    def _rank(self, version: int, outcome: Outcome, trial: Trial) -> None:
        """The newest policy that worked, and did as well as is usual of late, is the one to trust."""
        if trial.trial % 2 or self._solutions[version] is None:
            return
        tests = [t.cost for t in self.history[1 : trial.trial : 2][-RECENT:]]
        if outcome.worked and outcome.cost <= np.median(tests):
            self._incumbent = Incumbent(version, trial.trial, outcome.floor, [outcome.cost])

    def _supersede(self, former: Any, trial: Trial) -> None:
        """Of the earlier solutions, only the one that is trusted is kept."""
        best = self._incumbent.version if self._incumbent else None
        self._earlier = [s if i == best else None for i, s in enumerate([*self._earlier, former])]

    def state(self) -> dict[str, Any]:
        own = {"spec": self.spec, "cost": given("cost", self.cost), **vars(self.settings)}
        return self._state(own, "_policy", "_scout", "_world", "_refinements", "_guided", "_scouts")
