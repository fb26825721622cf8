"""A model-free learner of Stable-Baselines3, as an experiment."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import InputError, as_count, check_names, import_extra
from mbrl.core.progress import progress_bar, report
from mbrl.learner.interaction import MAX_STEPS
from mbrl.studies.curves import evaluate, make
from mbrl.studies.milestones import milestone

ALGORITHMS = "TD3", "PPO", "SAC", "DQN", "A2C", "DDPG"


@dataclass(frozen=True)
class Baseline:
    """An experiment with the rows of a `LearningCurve`, for a learner of Stable-Baselines3.

    A setting's keywords go to the algorithm, and images go through a three-layer CNN. Also:

    - `noise`: the deviation of Gaussian exploration noise, as a share of half each action's range.
      It is 0.1 for TD3 and DDPG, which otherwise wouldn't explore. PPO's starts there.
    - `copies`: how many environments step together. The steps of all of them count.
    - `net_arch`: the widths of the hidden layers, as in `policy_kwargs`.

    Args:
        algorithm: "TD3", "PPO", "SAC", "DQN", "A2C" or "DDPG", or a class like theirs.
        env: a gymnasium id, or a function that makes the environment.
        trials: the budget in episodes, or else
        steps: the budget in steps.
        episodes: how many each evaluation runs. They never reach the learner.
        tested: after which trials or steps to evaluate; by default each tenth of the budget.
        until: scores at which to stop early, such as `{"success": 0.9}`.
    """

    algorithm: str | type
    env: str | Callable[[], gym.Env]
    trials: int | None = None
    episodes: int = 20
    tested: Sequence[int] | None = None
    _: KW_ONLY
    steps: int | None = None
    until: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        import_extra("stable_baselines3", "baselines")
        if isinstance(self.algorithm, str):
            check_names("the baseline", [self.algorithm], ALGORITHMS)
        if (self.trials is None) == (self.steps is None):
            raise InputError("Give a baseline one budget: either `trials` or `steps`.")
        as_count("The budget", self._budget)
        as_count("episodes", self.episodes)
        for count in self.tested if self.tested is not None else ():
            as_count("An entry of `tested`", count, most=self._budget)

    def __call__(self, seed: int, **setting: Any) -> list[dict[str, Any]]:
        """A row for each test: its scores, and the CPU time [s] of learning since the last."""
        tenths = np.ceil(np.arange(1, 11) * self._budget / 10)
        due = sorted({*(tenths if self.tested is None else self.tested), self._budget})
        rows: list[dict[str, Any]] = []
        started = time.process_time()

        def test(model: Any, trials: int, steps: int) -> bool:
            nonlocal started
            row = {"trial": trials, "total_steps": steps}
            cpu = {"cpu_seconds": time.process_time() - started}
            scores = evaluate(test_env, model, self.episodes, seed)
            rows.append(row | scores | cpu)
            milestone(rows[-1])
            check_names("`until`", until := self.until or {}, scores)
            started = time.process_time()
            return not until or any(scores[name] < level for name, level in until.items())

        with make(self.env) as test_env:
            self._learn(seed, setting, due, test)
        return rows

    def train(self, seed: int = 0, *, progress: bool = True, **setting: Any) -> Any:
        """The model after the whole budget. It serves as a policy, or a source for adjustment."""
        with progress_bar(progress):
            return self._learn(seed, setting, [self._budget], lambda *_: True)

    def check(self, **setting: Any) -> None:
        """Refuse a setting that the algorithm can't be built with, without taking a step."""
        self._learn(0, setting, [], lambda *_: True)

    @property
    def _budget(self) -> Any:
        return self.steps if self.trials is None else self.trials

    def _learn(
        self, seed: int, setting: Mapping[str, Any], due: Sequence[int], test: Callable[..., bool]
    ) -> Any:
        sb3 = import_module("mbrl.studies.sb3")
        with sb3.own_random_state(), sb3.vectorised(self.env, setting.get("copies", 1)) as envs:
            length = getattr(envs.envs[0].spec, "max_episode_steps", None) or MAX_STEPS
            steps = self.steps or self._budget * length  # at most
            model = sb3.build(self.algorithm, envs, seed, steps, setting)
            if due:
                report("Learning")
                model.learn(steps, sb3.Tests(due, self.trials is not None, test))
        return model
