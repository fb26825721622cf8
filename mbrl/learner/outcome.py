"""How a trial went, and which policy deserves the credit."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.learner.rewards.endings import failures
from mbrl.policies.base import Policy
from mbrl.system.episode import Episode

SOLVED = 0.1  # a trial has worked if its last fifth costs less than this share of a bad step
REPLAYED, SAME = 200, 0.2  # steps, and the share of their actions' spread that a replay may be off


class Outcome(NamedTuple):
    """Whether an episode worked, its mean cost a step, and the lowest known to be possible."""

    worked: bool
    cost: float
    floor: float

    @property
    def loss(self) -> float:
        """The cost above the floor. A later episode may lower that, so don't keep it."""
        return self.cost - self.floor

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
        worked = not failed and (held or episodes[-1].terminated)
        return cls(bool(worked), float(floor + loss), float(floor))


def replay_error(policy: Policy, episode: Episode) -> float:
    """How far `policy` is from having made `episode`. Below 1, it may well have."""
    sent, seen, errors = episode.actions[:REPLAYED], episode.observations, []
    policy.reset()
    for t, action in enumerate(sent):
        errors.append(
            policy({k: seen[k][t] for k in seen} if episode.has_images else seen[t]) - action
        )
        policy.applied(action)
    allowed = SAME * sent.std(0) + 0.01 * policy.actuators.reach
    return float((np.abs(errors).mean(0) / allowed).max())
