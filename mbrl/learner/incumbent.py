"""The policy that has done best on the plant, and what it takes to replace it."""

from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.learner.history import Trial
from mbrl.learner.outcome import REPLAYED, Outcome, replay_error
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.system.episode import Episode

MOST_OVERRIDDEN = 0.05  # the share of a trial's steps in which a safeguard may act
TOLERANCE = 0.1  # costs within this share of each other differ by chance
PROGRESS, PATIENCE = 0.05, 2  # converged: this many good trials without this share of improvement


@dataclass
class Incumbent(Saveable, kind="Incumbent"):
    """A policy that has worked on the plant.

    Attributes:
        version: its place among the learner's policies.
        trial: the number of the first trial in which it worked.
        floor: the lowest step cost known. Shares of a cost are of what lies above it.
        costs: the mean step cost of each of its trials.
        record: the lowest cost of any incumbent before it, so that small rises can't add up.
        seen: the costs of all trials that have worked since the first.
        idle: the good trials in a row that have brought no progress.
        braked: whether it has worked only in trials in which a safeguard acted.
    """

    version: int
    trial: int
    floor: float
    costs: list[float] = field(default_factory=list)
    record: float | None = None
    seen: list[float] = field(default_factory=list)
    idle: int = 0
    braked: bool = False

    @property
    def cost(self) -> float:
        return fmean(self.costs)

    @property
    def converged(self) -> bool:
        return self.idle >= PATIENCE

    @property
    def scatter(self) -> float:
        """The standard deviation of a difference between two trials that work."""
        return 2**0.5 * stdev(self.seen) if len(self.seen) > 1 else 0.0

    def above_floor(self, cost: float) -> float:
        return abs(cost - self.floor)

    def matched_by(self, cost: float) -> bool:
        """Whether `cost` is as low as this policy's, to within chance."""
        bar = self.cost
        if self.record is not None and len(self.costs) == 1:
            bar = min(bar, self.record + TOLERANCE * self.above_floor(self.record))
        return cost <= bar + TOLERANCE * self.above_floor(bar)

    def count(self, outcome: Outcome) -> None:
        """Note another trial, of this policy or of a challenger."""
        self.floor = min(self.floor, outcome.floor)
        progress = outcome.cost < self.cost - PROGRESS * self.above_floor(self.cost)
        self.idle = self.idle + 1 if outcome.worked and not progress else 0
        self.seen += [outcome.cost] * outcome.worked

    def succeeded_by(self, version: int, trial: int, cost: float) -> "Incumbent":
        record = self.cost if self.record is None else min(self.cost, self.record)
        return replace(self, version=version, trial=trial, costs=[cost], record=record)


class PolicyKeeper:
    """The part of a learner that keeps every solution, and says which to trust and which to try.

    A policy that has worked on the plant stays `policy` until a successor has done at least as
    well there. A successor that the model expects to do worse isn't even run. A policy's
    version is its solution's place in `_solutions`.
    """

    def __init__(self) -> None:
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
        return [self._policy_of(solution) for solution in self._solutions if solution is not None]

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

    def _expected(self, policy: Policy, trial: int) -> Outcome | None:
        """What the model expects of `policy`, unaided, in that trial, if there is a model."""

    @property
    def _solutions(self) -> list[Any]:
        return [*self._earlier, self._solution()]

    def _version(self, version: int) -> Policy:
        return self._policy_of(self._solutions[version])

    @property
    def _next_version(self) -> int:
        best = self._incumbent
        return best.version if best and self._rejected else len(self._earlier)

    @property
    def _needs_first_policy(self) -> bool:
        """Once a user's first policy will never run again, `load` needn't ask for it."""
        return self._solutions[self._incumbent.version if self._incumbent else -1] is None

    def _supersede(self, former: Any, trial: Trial) -> None:
        """Archive the `former` solution, and ask the model whether the new one is worth a trial."""
        self._earlier.append(former)
        if (best := self._incumbent) and best.braked and self._needs_the_brake(best):
            self._release(trial, f"The policy of trial {best.trial} worked only as it was braked.")
        if best := self._incumbent:
            self._rejected = True  # in case the comparison is interrupted
            report("Comparing with the proven policy")
            expected = self._expected(self.candidate, best.trial)
            self._rejected = expected is not None and not best.matched_by(expected.cost)
            if self._rejected:
                trial.remark(
                    f"The model expects the new policy to do worse than that of trial {best.trial}"
                    ", which runs next in its place."
                )

    def _needs_the_brake(self, best: Incumbent) -> bool:
        """Whether the model bears out the braked trial, and expects the bare policy to fail."""
        bare = self._expected(self.policy, best.trial)
        if bare is None or bare.worked:
            return False
        braked = self._expected(self._explore(self.policy), best.trial)
        return braked is not None and braked.worked

    def _release(self, trial: Trial, why: str) -> None:
        """Give up the proven policy, whose trial has turned out to prove too little."""
        self._incumbent, self._rejected = None, False
        trial.remark(why)

    def _maker(self, episode: Episode, trial: Trial, ran: Policy | None) -> int | None:
        """The version that made `episode` unaided, if that is one of ours and matters.

        A success under a person's hand, or under a safeguard's, proves nothing about a policy.
        `ran` is the explorer, if it is known to have made it. Otherwise replays must tell.
        """
        version, steps = self._next_version, len(episode)
        if ran is None:
            suspects, steps = self._suspects(episode, trial), min(steps, REPLAYED)
            errors = [replay_error(policy, episode) for _, policy in suspects]
            if not min(errors, default=1) < 1:
                return None
            version, ran = suspects[int(np.argmin(errors))]
        trial.overrides = ran.overrides
        return None if ran.overrides > MOST_OVERRIDDEN * steps else version

    def _suspects(self, episode: Episode, trial: Trial) -> list[tuple[int, Policy]]:
        """The policies that may have made `episode`, with their versions, if it matters which."""
        outcome = self._outcome(episode, trial.trial)
        if outcome is None or not (outcome.worked or self._incumbent):
            return []
        versions = [len(self._earlier), *([self._incumbent.version] if self._incumbent else [])]
        return [(self._next_version, self.explorer), *((v, self._version(v)) for v in versions)]

    def _judge(self, episode: Episode, trial: Trial, version: int | None) -> None:
        """Record whether a trial worked, and rank the `version` that made it."""
        if (outcome := self._outcome(episode, trial.trial)) is not None:
            trial.worked = outcome.worked
            if version is not None:
                self._rank(version, outcome, trial)

    def _rank(self, version: int, outcome: Outcome, trial: Trial) -> None:
        """Update the incumbent with a trial of the policy of this `version`."""
        braked = trial.overrides > 0
        if (best := self._incumbent) is None:
            policy = self._version(version)
            noise_alone = isinstance(policy, FunctionPolicy) and policy.function is None
            if outcome.worked and not noise_alone:
                self._incumbent = Incumbent(version, trial.trial, outcome.floor, [outcome.cost])
                self._incumbent.seen, self._incumbent.braked = [outcome.cost], braked
            return
        promoted = version != best.version and outcome.worked and (best.braked or not braked)
        promoted = promoted and self._matches(best, outcome.cost, trial.trial)
        best.count(outcome)
        if version == best.version:
            best.costs.append(outcome.cost)
            best.braked &= braked or not outcome.worked
        elif promoted:
            self._incumbent = best.succeeded_by(version, trial.trial, outcome.cost)
            self._incumbent.braked = braked
        else:
            why = "did better" if outcome.worked else "has worked"
            why = "needed no brake" if outcome.worked and braked > best.braked else why
            trial.remark(f"The policy of trial {best.trial} {why}, so it stays the policy.")
        if best.converged:
            trial.converged = True
            trial.remark("Further trials are unlikely to help: the last two brought no gain.")

    def _matches(self, best: Incumbent, cost: float, trial: int) -> bool:
        """Whether `cost` is as good as the incumbent's was, or would be from this trial's start."""
        if best.matched_by(cost):
            return True
        here, there = (self._expected(self.policy, t) for t in (trial, best.trial))
        # Without a model to say how much harder this start was, the trials' scatter must.
        harder = 2 * best.scatter if here is None or there is None else here.cost - there.cost
        return harder > TOLERANCE * best.above_floor(best.cost) and best.matched_by(cost - harder)
