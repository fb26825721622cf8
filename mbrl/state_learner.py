"""What the learners share whose plant a `SystemSpec` describes."""

import copy

import gymnasium as gym

from mbrl.costs import Cost, step_costs
from mbrl.episode import Episode
from mbrl.errors import Array
from mbrl.history import Trial
from mbrl.interaction import check_env
from mbrl.learner import Learner
from mbrl.spec import SystemSpec


def check_stoppable(spec: SystemSpec) -> None:
    """Refuse state limits without a safe action to end a trial with."""
    if spec.state_limits:
        spec.actuators.safe_action("A trial that leaves the state limits must be stopped")


class StateLearner(Learner):
    """Checks environments and episodes against `spec`, and records each trial's cost and time."""

    def __init__(self, spec: SystemSpec, cost: Cost | None, seed: int) -> None:
        super().__init__(seed)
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
            if broken := self._broken_limit(state):
                trial.remark(f"At step {step} of {len(episode)}, {broken}.")
                break

    def _step_costs(self, episode: Episode, trial: int) -> Array | None:
        """(T,) for the trial with this number."""
        return None if self.cost is None else step_costs(self.cost, episode)

    def _broken_limit(self, state: Array) -> str | None:
        return self.spec.broken_limit(state)
