"""What the learners share whose plant a `SystemSpec` describes."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.learner.base import Learner
from mbrl.learner.environment.tasks import check_env
from mbrl.learner.history import Trial
from mbrl.learner.outcome import Outcome
from mbrl.learner.rewards.endings import failures
from mbrl.learner.screening import check_consistent
from mbrl.models.response import Response, braked_limits, fit_responses
from mbrl.policies.base import Policy
from mbrl.policies.explorer import Explorer, noise_correlation
from mbrl.policies.limit_guard import CautiousExplorer, LimitGuard
from mbrl.system.costs import Cost, SaturatingCost, lowest_cost, step_costs
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


def check_stoppable(spec: SystemSpec) -> None:
    """Refuse state limits without a safe action to end a trial with."""
    if spec.state_limits:
        spec.actuators.safe_action("A trial that leaves the state limits must be stopped")


class StateLearner(Learner, kind="StateLearner"):
    """Checks environments and episodes against `spec`, judges trials, and keeps their limits."""

    takes_discrete_actions: ClassVar[bool] = False
    takes_discrete_states: ClassVar[bool] = False

    def __init__(self, spec: SystemSpec, cost: Cost | None, seed: int) -> None:
        super().__init__(seed)
        if not self.takes_discrete_actions:
            spec.actuators.check_continuous(type(self).__name__)
        if spec.discrete_states and not self.takes_discrete_states:
            raise InputError(
                f"The observation's {spec.discrete_states[0]!r} is discrete, but "
                f"{type(self).__name__} needs continuous states. QLearner takes discrete ones."
            )
        check_stoppable(spec)
        self.spec, self.cost = spec, cost

    def _check_env(self, env: gym.Env) -> None:
        check_env(env, self.spec)

    def _keep(self, episode: Episode) -> Episode:
        return copy.deepcopy(episode.completed(self.spec))

    def _assess(self, episode: Episode, trial: Trial) -> None:
        episode = episode.completed(self.spec)
        costs = self._step_costs(episode, trial.trial)
        trial.cost = None if costs is None else float(costs.sum())
        trial.plant_seconds = len(episode) * self.spec.dt
        for step, state in enumerate(episode.observations):
            if broken := self._limited.broken_limit(state):
                trial.remark(f"At step {step} of {len(episode)}, {broken}.")
                break

    def _step_costs(self, episode: Episode, trial: int) -> Array | None:
        """(T,) for the trial with this number."""
        return None if self.cost is None else step_costs(self.cost, episode, self.spec.dt)

    def _costs_or_rewards(self, episode: Episode) -> Array:
        """For a method that must have step costs (T,): without a cost, minus the rewards."""
        if self.cost is not None:
            return step_costs(self.cost, episode, self.spec.dt)
        if episode.rewards is None:
            raise InputError("The episode has no rewards, and the learner no cost. Give either.")
        return -episode.rewards

    @property
    def _limited(self) -> SystemSpec:
        """The spec, with all the state limits that a trial must keep."""
        return self.spec

    def _screen(self, episode: Episode, known: Sequence[Episode]) -> None:
        check_consistent(self.spec, known, episode)

    def _guarded(
        self,
        policy: Policy,
        noise: float = 0.0,
        *,
        guided: bool = True,
        fallback: Callable[[Array], Any] | None = None,
        rate_limits: Mapping[str, float] | None = None,
        repeat: int = 1,
    ) -> Policy:
        """`policy` with `noise` of this size on it, kept inside the limits.

        It will be asked for an action once in `repeat` steps.
        """
        spec = self._limited
        guard: dict[str, Any] = {"fallback": fallback, "rate_limits": rate_limits}
        limits = braked_limits(spec)
        responses = self._responses(limits)
        if noise:
            policy = Explorer(
                policy, noise, self._seed("explore"), noise_correlation(repeat * spec.dt)
            )
            if limits and len(responses) < len(limits) + (not guided):
                policy = CautiousExplorer(policy, spec, responses, **guard, guided=guided)
        if spec.state_limits and not isinstance(policy, CautiousExplorer):
            policy = LimitGuard(policy, spec, responses, **guard)
        return policy

    def _responses(self, names: Collection[str]) -> dict[str, Response]:
        """How these limited states answer the actions, as far as that is known."""
        return fit_responses(self._limited, self.episodes, names)

    def _outcome(self, episode: Episode, trial: int) -> Outcome | None:
        episodes = [e.completed(self.spec) for e in (*self.episodes, episode)]
        numbers = [*range(1, len(episodes)), trial]
        *_, own = costs = [
            self._judged_costs(*pair) for pair in zip(episodes, numbers, strict=True)
        ]
        if own is None:
            return None
        broken = any(map(self._limited.broken_limit, episodes[-1].observations))
        outcome = Outcome.judge(episodes, costs, *self._cost_range(episodes), broke_limit=broken)  # type: ignore[arg-type]
        if self.cost is None and not episode.terminated:  # where success ends an episode, it missed
            lost = failures(episodes, costs)  # type: ignore[arg-type]
            if any(e.terminated and not failed for e, failed in zip(episodes, lost, strict=True)):
                return outcome._replace(worked=False)
        return outcome

    def _judged_costs(self, episode: Episode, trial: int) -> Array | None:
        """The step costs by which trials are compared."""
        return self._step_costs(episode, trial)

    def _cost_range(self, episodes: Sequence[Episode]) -> tuple[float, float | None]:
        """What a step costs at best and in a bad state, as far as the cost itself says."""
        if self.cost is None:
            return np.inf, None
        bad = 1.0 if isinstance(self.cost, SaturatingCost) else None
        return lowest_cost(self.cost, self.spec, episodes), bad

    def _expected(self, policy: Policy, trial: int) -> Outcome | None:
        real = self.episodes[trial - 1]
        episode = self._simulate(policy, real.observations[0], len(real), trial)
        return None if episode is None else self._outcome(episode, trial)

    def _simulate(self, policy: Policy, start: Array, steps: int, trial: int) -> Episode | None:
        """What the model expects of `policy` in the trial with this number."""
