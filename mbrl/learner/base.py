"""The learning loop that every method shares: run, add, improve, report, checkpoint."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from mbrl.core.errors import InputError, NotReadyError, as_count
from mbrl.core.progress import progress_bar, report, say
from mbrl.core.storage import PathLike, Saveable
from mbrl.learner.history import Trial
from mbrl.learner.incumbent import TOLERANCE, Incumbent, Outcome, replay_error, was_helped
from mbrl.learner.interaction import run_episode
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.system.episode import Episode


class Learner(Saveable, ABC, kind="Learner"):
    """A method supplies its checks, `_improve` and a policy for each solution; the loop is here.

    A policy that has worked on the plant stays `policy` until a successor has done at least as
    well there. A successor that the model expects to do worse isn't even run.

    All randomness comes from `_rng`, a function of the seed and of how far learning has come.
    So there is no random state to save, and a loaded learner goes on as if never stopped.
    """

    def __init__(self, seed: int) -> None:
        self.seed = as_count("seed", seed, 0)
        self.episodes: list[Episode] = []
        self.history: list[Trial] = []
        self._improvements = 0
        self._learned_from = 0
        self._earlier: list[Any] = []  # the solutions before the present one
        self._incumbent: Incumbent | None = None
        self._rejected = False  # whether the present solution is not to be run

    @property
    def policy(self) -> Policy:
        """A fresh copy of the policy that has done best on the plant.

        Until one has worked there, it is the newest.
        """
        return self._version(self._incumbent.version) if self._incumbent else self.candidate

    @property
    def candidate(self) -> Policy:
        """A fresh copy of the newest policy, which may never have run."""
        return self._policy_of(self._solution())

    @property
    def policies(self) -> list[Policy]:
        """Fresh copies of all that were learned so far, the oldest first."""
        solutions = [*self._earlier, self._solution()]
        return [self._policy_of(solution) for solution in solutions if solution is not None]

    @property
    def explorer(self) -> Policy:
        """What the next trial should run: the candidate, unless that is expected to do worse."""
        return self._explore(self._version(self._next_version))

    def _solution(self) -> Any:
        """What the present policy is made from, fit to be saved; `None` before any is learned."""

    def _policy_of(self, solution: Any) -> Policy:
        """A fresh policy."""
        raise NotImplementedError("A learner supplies `_solution` and `_policy_of`.")

    def _explore(self, policy: Policy) -> Policy:
        """`policy` as a trial runs it, with any noise and safeguards."""
        return policy

    def _outcome(self, episode: Episode, trial: int) -> Outcome | None:
        """How the episode of the trial with this number went, if the method can tell."""

    def _expected_loss(self, policy: Policy, trial: int) -> float | None:
        """The loss that the model expects of `policy` in that trial's place, if there is one."""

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
            checkpoint: a file to save to after each episode and each improvement.
            on_trial: called with each finished trial's record.
            progress: whether to show a bar, and a line for each trial.
        """
        trials = as_count("trials", trials, 0)
        self._check_env(env)

        def finish_trial() -> None:
            self.improve()
            if checkpoint is not None:
                self.save(checkpoint)
            say(self.history[-1])
            if on_trial is not None:
                on_trial(self.history[-1])

        with progress_bar(progress):
            if self._learned_from < len(self.history):  # stopped between an episode and its lesson
                finish_trial()
            elif checkpoint is not None:
                self.save(checkpoint)  # find out now, not after a trial, if it can't be written
            for _ in range(trials):
                report(f"Trial {len(self.history) + 1}: on the plant")
                explorer = self.explorer
                episode = run_episode(env, explorer, seed=self._seed("reset"), steps=steps)
                self._add([episode], explorer)
                if checkpoint is not None:
                    self.save(checkpoint)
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
            self._earlier.append(former)
            self._improvements += 1
            self._vet_candidate()
        self._learned_from = len(self.history)
        self.history[-1].compute_seconds += time.perf_counter() - started
        return self.history[-1]

    def _add(
        self, episodes: Sequence[Episode], ran: Policy | None, *, screen: bool = False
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
        if ran is None:
            versions = [self._maker(e, r) for e, r in zip(episodes, records, strict=True)]
        else:
            versions = [None if was_helped(ran, len(episodes[0])) else self._next_version]
            if ran.overrides:
                records[0].remark(f"It was braked before a limit in {ran.overrides} steps.")
        self.episodes += [self._keep(episode) for episode in episodes]
        self.history += records
        for episode, record, version in zip(episodes, records, versions, strict=True):
            if (outcome := self._outcome(episode, record.trial)) is not None:
                record.worked = outcome.worked
                if version is not None:
                    self._rank(version, outcome, record)

    def _maker(self, episode: Episode, trial: Trial) -> int | None:
        """The version of the policy that made `episode`, if that is one of ours and matters."""
        outcome = self._outcome(episode, trial.trial)
        if outcome is None or not (outcome.worked or self._incumbent):
            return None
        suspects = [(self._next_version, self.explorer), (len(self._earlier), self.candidate)]
        if self._incumbent:
            suspects.append((self._incumbent.version, self.policy))
        errors = [replay_error(policy, episode) for _, policy in suspects]
        return suspects[int(np.argmin(errors))][0] if min(errors) < 1 else None

    def _rank(self, version: int, outcome: Outcome, trial: Trial) -> None:
        """Update the incumbent with a trial of the policy of this `version`."""
        if (best := self._incumbent) is None:
            policy = self._version(version)
            noise_alone = isinstance(policy, FunctionPolicy) and policy.function is None
            if outcome.worked and not noise_alone:
                self._incumbent = Incumbent(
                    version, trial.trial, [outcome.loss], seen=[outcome.loss]
                )
            return
        promoted = version != best.version and outcome.worked
        promoted = promoted and self._matches(best, outcome.loss, trial.trial)
        best.count(outcome)
        if version == best.version:
            best.losses.append(outcome.loss)
        elif promoted:
            self._incumbent = best.succeeded_by(version, trial.trial, outcome.loss)
        else:
            trial.remark(f"The policy of trial {best.trial} did better, so it stays the policy.")
        if best.converged:
            trial.converged = True
            trial.remark("Further trials are unlikely to help: the last two brought no gain.")

    def _matches(self, best: Incumbent, loss: float, trial: int) -> bool:
        """Whether `loss` is as good as the incumbent's was, or would be from this trial's start."""
        if best.matched_by(loss):
            return True
        here, there = (self._expected_loss(self.policy, t) for t in (trial, best.trial))
        # Without a model to say how much harder this start was, the trials' scatter must.
        harder = 2 * best.scatter if here is None or there is None else here - there
        return harder > TOLERANCE * abs(best.loss) and best.matched_by(loss - harder)

    def _vet_candidate(self) -> None:
        self._rejected = False
        if best := self._incumbent:
            report("Comparing with the proven policy")
            loss = self._expected_loss(self.candidate, best.trial)
            self._rejected = loss is not None and not best.matched_by(loss)
            if self._rejected:
                self.history[-1].remark(
                    f"The model expects the new policy to do worse than that of trial {best.trial}"
                    ", which runs next in its place."
                )

    @property
    def _next_version(self) -> int:
        best = self._incumbent
        return best.version if best and self._rejected else len(self._earlier)

    @property
    def _needs_first_policy(self) -> bool:
        """Once a user's first policy will never run again, `load` needn't ask for it."""
        solutions = [*self._earlier, self._solution()]
        return solutions[self._incumbent.version if self._incumbent else -1] is None

    def _version(self, version: int) -> Policy:
        return self._policy_of([*self._earlier, self._solution()][version])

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
