"""Whether the target can make the source's steps at all, which adjustment assumes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from controllers.adjustment.allocation import motion_in
from controllers.adjustment.labels import Labels
from controllers.adjustment.models import LEAST_VARIANCE, HeldAction
from controllers.adjustment.motors import MotorInverse
from controllers.adjustment.policy import AdjustedPolicy
from controllers.adjustment.reference import accelerations
from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import driven
from mbrl.models.kinematics import split_noise
from mbrl.system.actuators import Actuators

SIGMAS = 3.0  # a miss counts when it is this many of the models' standard deviations,
SLACK = 0.15  # and this share of a usual step: feedback makes up for less
TOLERATED = 0.05  # the share of missed steps up to which the paths count as feasible
WIDER = 3.0  # the factor on the limits within which a body's model is asked what would do
NAMED = 3  # the most actions in a message
POOR = 0.3  # a model that leaves more of the motion unexplained gives no verdict


@dataclass
class Feasibility(Saveable, kind="Feasibility"):
    """Shares of the source's transitions. Those that the models are unsure of count as feasible.

    A delay only shifts the actions in time, so it makes no transition infeasible. Where the
    target's model is too poor to tell, the shares are NaN, and the paths are neither `ok` nor
    `out_of_reach`.

    Attributes:
        infeasible: those that no action inside the target's limits reproduces.
        beyond_limits: those that only an action outside the limits reproduces.
        needed: for each action whose limits are in the way, the (low, high) that would do. The
            furthest beyond its limits comes first.
    """

    infeasible: float
    beyond_limits: float
    needed: dict[str, list[float]]

    @classmethod
    def judge(cls, target: Dynamics, labels: Labels, unexplained: float) -> Self:
        """By the target's forward model, since an inverse one has an answer to any question.

        `unexplained` is the share of the target's own motion that this model misses.
        """
        if unexplained > POOR:
            return cls(np.nan, np.nan, {})
        actuators, motors = target.spec.actuators, MotorInverse.of(target)
        commands = motors(torch.tensor(labels.actions)).numpy() if motors else labels.actions
        impossible = _missed(target, labels, actuators.clip(commands))
        excess = abs(commands - actuators.clip(commands))
        over = excess > np.maximum(SIGMAS * np.sqrt(labels.variance), SLACK * actuators.reach)
        over &= ~impossible[:, None]
        return cls._count(actuators, commands, impossible, over)

    @classmethod
    def of_body(cls, target: Dynamics, policy: AdjustedPolicy, unexplained: float) -> Self:
        """By what the `policy`'s allocation leaves of the source's accelerations."""
        if unexplained > POOR:
            return cls(np.nan, np.nan, {})
        allocation, own = policy.allocation, target.spec.actuators
        assert allocation is not None
        states, outputs = motion_in(policy.source.episodes, target, allocation.reference.mechanism)
        wanted = accelerations(allocation.reference.mechanism, states, outputs)
        size = np.linalg.norm(wanted * allocation.weights, axis=1)
        allowed = max(SLACK, SIGMAS * unexplained) * np.maximum(size, len(wanted.T) ** 0.5)

        def attempt(low: Array, high: Array) -> tuple[Array, np.ndarray]:
            found = allocation.solve(states, outputs, policy.conversion(outputs), low, high, 3)
            miss = accelerations(allocation.target, states, found) - wanted
            return found, np.linalg.norm(miss * allocation.weights, axis=1) > allowed

        _, missed = attempt(own.low, own.high)
        rest = own.resting_action
        commands, still = attempt(*(rest + WIDER * (end - rest) for end in (own.low, own.high)))
        over = (commands != own.clip(commands)) & (missed & ~still)[:, None]
        return cls._count(own, commands, missed & still, over)

    @classmethod
    def _count(
        cls, actuators: Actuators, commands: Array, impossible: np.ndarray, over: np.ndarray
    ) -> Self:
        """From the steps (T,) that no action makes, and the commands (T, m) that are `over`."""
        low = np.where(over, commands, actuators.low).min(0).clip(max=actuators.low)
        high = np.where(over, commands, actuators.high).max(0).clip(actuators.high)
        order = np.argsort((low - high) / actuators.reach, kind="stable")
        needed = {
            actuators.names[i]: [float(low[i]), float(high[i])] for i in order if over[:, i].any()
        }
        limited = over.any(1)
        return cls(float((impossible | limited).mean()), float(limited.mean()), needed)

    @property
    def ok(self) -> bool:
        return self.infeasible <= TOLERATED

    @property
    def out_of_reach(self) -> bool:
        return self.infeasible > TOLERATED

    @property
    def limits_are_the_cause(self) -> bool:
        return self.out_of_reach and self.beyond_limits > self.infeasible / 2

    def __str__(self) -> str:
        if np.isnan(self.infeasible):
            return (
                "The target's model misses too much of its motion to tell whether the source's "
                "paths are feasible. A disturbance, hidden state or long delay may be the cause."
            )
        share = f"{self.infeasible:.0%} of their transitions can't be reproduced"
        if self.ok:
            return f"The source's paths look feasible on the target: {share}."
        cause = "The action limits aren't the cause: no action of any size gives that motion."
        if self.limits_are_the_cause:
            ranges = [f"{name} from {a:.3g} to {b:.3g}" for name, (a, b) in self.needed.items()]
            more = f", and more of {len(ranges) - NAMED} others" * (len(ranges) > NAMED)
            cause = (
                f"The action limits are the cause: it would take {', '.join(ranges[:NAMED])}{more}."
            )
        return f"The source's paths are infeasible on the target: {share}. {cause}"


def _missed(target: Dynamics, labels: Labels, actions: Array) -> np.ndarray:
    """Which steps (T,) no action makes: those still missed after the best change of action."""
    rows, held = driven(target.spec), HeldAction(target, labels.episodes)
    reached = held.step(actions)
    miss = labels.next_states - reached.mean
    noise = 2 * split_noise([miss])[0]  # the source's sensors may be worse than the target's
    usual = np.sqrt(np.square(labels.next_states - labels.states).mean(0))
    sd = np.sqrt(np.maximum(reached.variance, noise) + LEAST_VARIANCE)
    allowed = np.maximum(SIGMAS * sd, SLACK * usual)
    error = (miss / allowed)[:, rows, None]
    slope = (held.effects(actions) / allowed[..., None])[:, rows]
    left = error - slope @ np.linalg.pinv(slope) @ error
    return np.linalg.norm(left, axis=(1, 2)) > 1
