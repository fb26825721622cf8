"""The learning loop that every method shares: run, add, improve, report, checkpoint."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from mbrl.core.checkpoint import Checkpoint
from mbrl.core.errors import InputError, NotReadyError, as_count
from mbrl.core.progress import progress_bar, report, say
from mbrl.core.storage import PathLike, Saveable
from mbrl.learner.history import Trial
from mbrl.learner.incumbent import PolicyKeeper
from mbrl.learner.interaction import run_episode
from mbrl.learner.teachers.curriculum import curriculum_in
from mbrl.policies.base import Policy
from mbrl.system.episode import Episode


class Learner(PolicyKeeper, Saveable, ABC, kind="Learner"):
    """A method supplies its checks, `_improve` and a policy for each solution; the loop is here.

    All randomness comes from `_rng`, a function of the seed and of how far learning has come.
    So there is no random state to save, and a loaded learner goes on as if never stopped.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = as_count("seed", seed, 0)
        self.episodes: list[Episode] = []
        self.history: list[Trial] = []
        self._improvements = 0
        self._learned_from = 0
        self._checkpoint = Checkpoint()

    def _record(self, observation: Any) -> Any:
        """The copy of an observation that a trial keeps."""
        return copy.deepcopy(observation)

    def _screen(self, episode: Episode, known: Sequence[Episode]) -> None:
        """Refuse an episode that contradicts the `known` ones."""

    @abstractmethod
    def _check_env(self, env: gym.Env) -> None:
        """Refuse an environment that doesn't fit, before it is touched."""

    @abstractmethod
    def _assess(self, episode: Episode, trial: Trial) -> None:
        """Refuse an episode that doesn't fit, or fill in its record. Change nothing else."""

    @abstractmethod
    def _keep(self, episode: Episode) -> Episode:
        """A copy of an episode, in the form in which it is stored."""

    @abstractmethod
    def _improve(self, rng: np.random.Generator) -> None:
        """Learn from `self.episodes`. Assign results last, so that an error changes nothing."""

    def learn(
        self,
        env: gym.Env,
        trials: int = 1,
        *,
        steps: int | None = None,
        checkpoint: PathLike | None = None,
        on_trial: Callable[[Trial], object] | None = None,
        progress: bool = True,
    ) -> Self:
        """Run `trials` more episodes on `env`, improving after each.

        Args:
            steps: a cap on each episode's length.
            checkpoint: a file to save to after each episode and each improvement. Images
                that it already holds aren't written again.
            on_trial: called with each finished trial's record.
            progress: whether to show a bar, and a line for each trial.
        """
        trials = as_count("trials", trials, 0)
        self._check_env(env)
        self._checkpoint.forget_settled()
        last = len(self.history) + trials
        if curriculum := curriculum_in(env):
            curriculum.follow(self)

        def save(*, whole: bool = False) -> None:
            if checkpoint is not None:
                filmed = [e.observations for e in self.episodes if e.has_images]
                images = [part for parts in filmed for part in parts.values()]
                self._checkpoint.write(self, checkpoint, images, whole=whole)

        def finish_trial() -> None:
            self.improve()
            # A run from the start ends in a plain file. A few more trials mustn't cost as much.
            save(whole=len(self.history) == last and 2 * trials >= last)
            say(self.history[-1])
            if on_trial is not None:
                on_trial(self.history[-1])

        with progress_bar(progress):
            if self._learned_from < len(self.history):  # stopped between an episode and its lesson
                finish_trial()
            else:
                save()  # find out now, not after a trial, if it can't be written
            for _ in range(trials):
                report(f"Trial {len(self.history) + 1}: on the plant")
                explorer = self.explorer
                episode = run_episode(
                    env, explorer, seed=self._seed("reset"), steps=steps, keep=self._record
                )
                self._add([episode], explorer, lesson=curriculum.finish() if curriculum else None)
                save()
                finish_trial()
        return self

    def add(self, episodes: Episode | Sequence[Episode], *, force: bool = False) -> None:
        """Add an episode from the plant, or a list of them. If one is refused, none is added.

        One that can't be from the same plant as the others is refused, unless with `force`.
        """
        listed = list(episodes) if isinstance(episodes, Sequence) else [episodes]
        self._add(listed, None, screen=not force)

    def improve(self, *, progress: bool = False) -> Trial:
        """Refit the model and improve the policy. Returns the last trial's record."""
        if not self.history:
            raise NotReadyError("There is nothing to learn from yet: `add` an episode first.")
        started = time.perf_counter()
        # The matrices are small, and BLAS threads that spin only take cores from torch.
        with progress_bar(progress), threadpool_limits(1, "blas"), torch.inference_mode(False):
            former = self._solution()
            self._improve(self._rng("improve"))
            self._improvements, self._learned_from = self._improvements + 1, len(self.history)
            self._supersede(former, self.history[-1])
        self.history[-1].compute_seconds += time.perf_counter() - started
        return self.history[-1]

    def _add(
        self,
        episodes: Sequence[Episode],
        ran: Policy | None,
        *,
        screen: bool = False,
        lesson: dict[str, float] | None = None,
    ) -> None:
        """`ran` is the explorer, if it is known to have made the episodes."""
        if not all(isinstance(episode, Episode) and len(episode) for episode in episodes):
            raise InputError(
                "`add` takes an mbrl.Episode(observations, actions) of at least one step, "
                "or a list of them."
            )
        records = [Trial(len(self.history) + i, len(e)) for i, e in enumerate(episodes, 1)]
        for i, (episode, record) in enumerate(zip(episodes, records, strict=True)):
            self._assess(episode, record)
            if screen:
                self._screen(episode, [*self.episodes, *episodes[:i]])
        makers = [self._maker(*pair, ran) for pair in zip(episodes, records, strict=True)]
        if lesson:
            records[0].details |= lesson
            if lesson["difficulty"] < 1:  # an easier task proves no policy
                makers = [None]
        if ran is not None and ran.overrides:
            records[0].remark(f"It was braked before a limit in {ran.overrides} steps.")
        self.episodes += [self._keep(episode) for episode in episodes]
        self.history += records
        for episode, record, maker in zip(episodes, records, makers, strict=True):
            self._judge(episode, record, maker)

    def _rng(self, purpose: str) -> np.random.Generator:
        position = [len(self.history), self._improvements]
        return np.random.default_rng([self.seed, *position, *purpose.encode()])

    def _seed(self, purpose: str) -> int:
        return int(self._rng(purpose).integers(2**31))

    def _state(self, settings: dict[str, Any], *learned: str) -> dict[str, Any]:
        """For `state`: the constructor's arguments, and the names of attributes set since."""
        names = ("episodes", "history", "_improvements", "_learned_from", *learned)
        names += "_earlier", "_incumbent", "_rejected"
        return {
            "settings": {**settings, "seed": self.seed},
            "learned": {name: getattr(self, name) for name in names},
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        learner = cls(**state["settings"])
        vars(learner).update(state["learned"])
        return learner
