"""The policy that has done best on the plant, and what it takes to replace it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.learner.rewards import failures
from mbrl.policies.base import Policy
from mbrl.system.episode import Episode

SOLVED = 0.1  # a trial has worked if its last fifth costs less than this share of a bad step
TOLERANCE = 0.1  # losses within this share of each other differ by chance
PROGRESS, PATIENCE = 0.05, 2  # converged: this many good trials without this share of improvement
TOUCH = 0.05  # of the steps
REPLAYED, SAME = 200, 0.2  # steps, and the share of their actions' spread that a replay may be off


class Outcome(NamedTuple):
    """Whether an episode did the task, and its mean cost a step above the lowest."""

    worked: bool
    loss: float

    @classmethod
    def judge(
        cls,
        episodes: Sequence[Episode],
        costs: Sequence[Array],
        floor: float = np.inf,
        bad: float | None = None,
        *,
        broke_limit: bool = False,
    ) -> Self:
        """The last of `episodes`, given each one's step costs.

        What a step costs at best and in a `bad` state are taken from those, unless they are known.
        """
        floor = min(floor, *(c.min() for c in costs))
        span = (max(np.quantile(c, 0.9) for c in costs) if bad is None else bad) - floor
        lost, own, steps = failures(episodes, costs), costs[-1] - floor, max(map(len, episodes))
        failed = broke_limit or lost[-1]
        loss = (own.sum() + failed * (steps - len(own)) * (span or 1)) / steps
        # Where every step is worth the same, the task is to last, as far as anything shows.
        held = own[-max(len(own) // 5, 1) :].mean() < SOLVED * span if span > 0 else any(lost)
        return cls(bool(not failed and (held or episodes[-1].terminated)), float(loss))


@dataclass
class Incumbent(Saveable, kind="Incumbent"):
    """A policy that has worked on the plant.

    Attributes:
        version: its place among the learner's policies.
        trial: the number of the first trial in which it worked.
        losses: of each of its trials.
        record: the lowest loss of any incumbent before it, so that small losses can't add up.
        seen: the losses of all trials that have worked since the first.
        idle: the good trials in a row that have brought no progress.
    """

    version: int
    trial: int
    losses: list[float] = field(default_factory=list)
    record: float | None = None
    seen: list[float] = field(default_factory=list)
    idle: int = 0

    @property
    def loss(self) -> float:
        return fmean(self.losses)

    @property
    def converged(self) -> bool:
        return self.idle >= PATIENCE

    @property
    def scatter(self) -> float:
        """The standard deviation of a difference between two trials that work."""
        return 2**0.5 * stdev(self.seen) if len(self.seen) > 1 else 0.0

    def matched_by(self, loss: float) -> bool:
        """Whether `loss` is as low as this policy's, to within chance."""
        bar = self.loss
        if self.record is not None and len(self.losses) == 1:
            bar = min(bar, (1 + TOLERANCE) * self.record)
        return loss <= bar + TOLERANCE * abs(bar)

    def count(self, outcome: Outcome) -> None:
        """Note another trial, of this policy or of a challenger."""
        progress = outcome.loss < self.loss - PROGRESS * abs(self.loss)
        self.idle = self.idle + 1 if outcome.worked and not progress else 0
        self.seen += [outcome.loss] * outcome.worked

    def succeeded_by(self, version: int, trial: int, loss: float) -> "Incumbent":
        record = self.loss if self.record is None else min(self.loss, self.record)
        return Incumbent(version, trial, [loss], record, self.seen, self.idle)


def was_helped(policy: Policy, steps: int) -> bool:
    """Whether a safeguard had more than a touch in the last `steps` steps of `policy`."""
    return policy.overrides > TOUCH * steps


def replay_error(policy: Policy, episode: Episode) -> float:
    """How far `policy` is from having made `episode`. Below 1, it may well have.

    A success under a person's hand, or under a safeguard's, proves nothing about the policy.
    """
    sent, seen, errors = episode.actions[:REPLAYED], episode.observations, []
    policy.reset()
    for t, action in enumerate(sent):
        errors.append(
            policy({k: seen[k][t] for k in seen} if episode.has_images else seen[t]) - action
        )
        policy.applied(action)
    if was_helped(policy, len(sent)):
        return np.inf
    allowed = SAME * sent.std(0) + 0.01 * policy.actuators.reach
    return float((np.abs(errors).mean(0) / allowed).max())
