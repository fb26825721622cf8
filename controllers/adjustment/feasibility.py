"""Whether the target can make the source's steps at all, which adjustment assumes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.adjustment.labels import Labels
from controllers.adjustment.models import LEAST_VARIANCE, effects
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import driven
from mbrl.models.kinematics import split_noise

SIGMAS = 3.0  # a miss counts when it is this many of the models' standard deviations,
SLACK = 0.15  # and this share of a usual step: feedback makes up for less
TOLERATED = 0.05  # the share of missed steps up to which the paths count as feasible


@dataclass
class Feasibility(Saveable, kind="Feasibility"):
    """Shares of the source's transitions. Those that the models are unsure of count as feasible.

    Attributes:
        infeasible: those that no action inside the target's limits reproduces.
        beyond_limits: those that only an action outside the limits reproduces.
        needed: for each action whose limits are in the way, the (low, high) that would do.
    """

    infeasible: float
    beyond_limits: float
    needed: dict[str, list[float]]

    @classmethod
    def judge(cls, target: Dynamics, labels: Labels) -> Self:
        """By the target's forward model, since an inverse one has an answer to any question."""
        actuators = target.spec.actuators
        impossible = _missed(target, labels)
        excess = abs(labels.actions - actuators.clip(labels.actions))
        over = excess > np.maximum(SIGMAS * np.sqrt(labels.variance), SLACK * actuators.reach)
        over &= ~impossible[:, None]
        needed = {
            name: [float(wanted[rows].min(initial=low)), float(wanted[rows].max(initial=high))]
            for (name, (low, high)), wanted, rows in zip(
                actuators.limits.items(), labels.actions.T, over.T, strict=True
            )
            if rows.any()
        }
        limited = over.any(1)
        return cls(float((impossible | limited).mean()), float(limited.mean()), needed)

    @property
    def ok(self) -> bool:
        return self.infeasible <= TOLERATED

    @property
    def limits_are_the_cause(self) -> bool:
        return not self.ok and self.beyond_limits > self.infeasible / 2

    def __str__(self) -> str:
        share = f"{self.infeasible:.0%} of their transitions can't be reproduced"
        if self.ok:
            return f"The source's paths look feasible on the target: {share}."
        cause = "The action limits aren't the cause: no action of any size gives that motion."
        if self.limits_are_the_cause:
            ranges = (f"{name} from {a:.3g} to {b:.3g}" for name, (a, b) in self.needed.items())
            cause = f"The action limits are the cause: it would take {', '.join(ranges)}."
        return f"The source's paths are infeasible on the target: {share}. {cause}"


def _missed(target: Dynamics, labels: Labels) -> np.ndarray:
    """Which steps (T,) no action makes: those still missed after the best change of action."""
    rows, actions = driven(target.spec), target.spec.actuators.clip(labels.actions)
    reached = target.step(labels.states, actions)
    miss = labels.next_states - reached.mean
    noise = 2 * split_noise([miss])[0]  # the source's sensors may be worse than the target's
    usual = np.sqrt(np.square(labels.next_states - labels.states).mean(0))
    sd = np.sqrt(np.maximum(reached.variance, noise) + LEAST_VARIANCE)
    allowed = np.maximum(SIGMAS * sd, SLACK * usual)
    error = (miss / allowed)[:, rows, None]
    slope = (effects(target, labels.states, actions) / allowed[..., None])[:, rows]
    left = error - slope @ np.linalg.pinv(slope) @ error
    return np.linalg.norm(left, axis=(1, 2)) > 1
