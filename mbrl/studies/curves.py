"""The usual experiment: a learner's score after each trial."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import InputError, as_count
from mbrl.learner import Learner
from mbrl.learner.environment.spaces import action_bounds
from mbrl.learner.interaction import LastInfo, run_episode
from mbrl.learner.teachers.curriculum import full_difficulty
from mbrl.studies.milestones import milestone

FIRST_TEST_SEED = 2**31  # learners reset their plants with seeds below this


def evaluate(env: gym.Env, policy: Any, episodes: int = 20, seed: int = 0) -> dict[str, float]:
    """A policy's mean `return` and `length` on fresh episodes.

    Where the environment's `info` has `is_success`, the share of `success` comes too. An episode
    that ends without that word has failed.
    """
    action_bounds(env)  # it refuses a vector environment, which can't be wrapped
    watched, returns, lengths, verdicts = LastInfo(env), [], [], []
    for i in range(as_count("episodes", episodes)):
        with full_difficulty():
            episode = run_episode(watched, policy, seed=FIRST_TEST_SEED + seed * episodes + i)
        returns.append(np.sum(episode.rewards))  # type: ignore[arg-type]
        lengths.append(len(episode))
        verdicts.append(watched.info.get("is_success"))
    scores = {"return": float(np.mean(returns)), "length": float(np.mean(lengths))}
    if any(verdict is not None for verdict in verdicts):
        scores["success"] = float(np.mean([bool(verdict) for verdict in verdicts]))
    return scores


@dataclass(frozen=True)
class LearningCurve:
    """An experiment for `study`: learn, and after each trial evaluate on a second environment.

    Args:
        learner: makes one from `(env, seed=..., **setting)`, as `PILCO.from_env` does.
        env: a gymnasium id, or a function that makes the environment.
        episodes: how many each evaluation runs. They never reach the learner.
        tested: the numbers of the trials to evaluate after, if not all.
    """

    learner: Callable[..., Learner]
    env: str | Callable[[], gym.Env]
    trials: int = 5
    episodes: int = 20
    tested: Sequence[int] | None = None

    def __call__(self, seed: int, **setting: Any) -> list[dict[str, Any]]:
        """A row for each trial: its history, its scores, and the CPU time [s] that it took."""
        with make(self.env) as env, make(self.env) as test_env:
            learner, rows = self.learner(env, seed=seed, **setting), []
            for trial in range(1, self.trials + 1):
                started = time.process_time()
                learner.learn(env, 1, progress=False)
                cpu = {"cpu_seconds": time.process_time() - started}
                due = self.tested is None or trial in self.tested
                scores = evaluate(test_env, learner.policy, self.episodes, seed) if due else {}
                steps = {"total_steps": sum(record.steps for record in learner.history)}
                rows.append(learner.history[-1].row() | steps | scores | cpu)
                milestone(rows[-1])
        return rows

    def check(self, **setting: Any) -> None:
        """Refuse a setting that the learner can't be built with, without taking a step."""
        with make(self.env) as env:
            try:
                self.learner(env, seed=0, **setting)
            except TypeError as error:
                raise InputError(f"The learner can't take {setting}: {error}") from error


def make(env: str | Callable[[], gym.Env]) -> gym.Env:
    return gym.make(env) if isinstance(env, str) else env()
