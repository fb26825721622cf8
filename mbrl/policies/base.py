"""The guard that stands between any decision and the motors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.models.estimator import Estimator, tracker_of
from mbrl.system.actuators import Actuators
from mbrl.system.memory import Memory
from mbrl.system.observations import as_vector


@dataclass(frozen=True)
class Status:
    """How a policy's last step went. `halt` asks whoever runs it to end the episode."""

    ok: bool = True
    reason: str = ""
    halt: bool = False
    non_finite: bool = field(default=False, kw_only=True)  # the wanted action was NaN or infinite


UNREADABLE = Status(False, "the observation holds a NaN or an infinity")
NON_FINITE = Status(False, "the policy computed a non-finite action", non_finite=True)


class NoDecision(Exception):
    """Raised inside a policy to send the safe action, with this status."""

    def __init__(self, status: Status) -> None:
        self.status = status


class Policy(Saveable, ABC, kind="Policy"):
    """A callable from an observation to a finite float64 action (m,) inside the limits.

    A discrete action is always one of its levels.
    """

    def __init__(self, actuators: Actuators) -> None:
        self.actuators = actuators
        self.status = Status()

    def __call__(self, observation: Any) -> Array:
        self.status = Status()
        try:
            action = np.asarray(self.decide(observation), dtype=np.float64)
            if not np.isfinite(action).all():
                raise NoDecision(NON_FINITE)
        except NoDecision as refusal:
            self.status = refusal.status
            action = self.actuators.safe_action(f"The policy must stop ({self.status.reason})")
        action = self.actuators.snap(self.actuators.clip(action))
        self.applied(action)
        return action

    @abstractmethod
    def decide(self, observation: Any) -> Array:
        """The wanted action (m,). It may set `status`, or raise `NoDecision`."""

    def reset(self) -> None:
        """Forget the episode so far."""
        self.status = Status()

    def applied(self, action: Array) -> None:
        """Learn what the plant really got. A wrapper that changes the action calls this again."""

    def companions(self) -> dict[str, Any]:
        """Its light form, if it has one. The layer that makes it needs torch, and lies above."""
        return dict(import_module("mbrl.symbolic.recording").light_form(self))

    @property
    def overrides(self) -> int:
        """In how many steps of this episode a safeguard has replaced the wanted action."""
        return 0

    @property
    def keeps_limits(self) -> bool | None:
        """Whether a model that has been right so far expects the last action to lead to no limit.

        `None` for a policy that can't tell.
        """
        return None


class StatePolicy(Policy, kind="StatePolicy"):
    """A policy on a vector of states, which keeps the memory that `act` needs.

    Velocities that an observation lacks are derived from its positions. So are those that the
    policy's model was trained on as derived ones, whatever the observation says of them.
    An `estimator` finds them by filtering, in place of differences.
    """

    halts_at_limits: ClassVar[bool] = True

    def __init__(self, memory: Memory, estimator: Estimator | None = None) -> None:
        super().__init__(memory.spec.actuators)
        self.memory, self.spec, self.estimator = memory, memory.spec, estimator
        self._tracker, self._missed = tracker_of(memory, estimator), False

    @abstractmethod
    def act(self, state: Array) -> Array:
        """The wanted action (m,) in a finite extended state (size,)."""

    def decide(self, observation: Any) -> Array:
        state, derived = self._read(observation)
        self._missed = not np.isfinite(state).all()
        if self._missed:
            self._tracker.miss()
            raise NoDecision(UNREADABLE)
        extended = self._tracker.observe(state, derived)
        if self.halts_at_limits and (broken := self.spec.broken_limit(self._tracker.present)):
            raise NoDecision(Status(False, broken, halt=True))
        return self.act(extended)

    def reset(self) -> None:
        super().reset()
        self._tracker, self._missed = tracker_of(self.memory, self.estimator), False

    def applied(self, action: Array) -> None:
        self._tracker.applied(action)

    def _read(self, observation: Any) -> tuple[Array, list[str]]:
        """The state (n,), with zeros for the velocities to derive, and their names."""
        spec, given = self.spec, as_vector(observation, self.spec.states)
        lacking = spec.lacking(given.size, self.memory.derived)
        if given.ndim > 1 or lacking is None:
            raise InputError(
                f"An observation must have shape ({spec.n_states},), for "
                f"{', '.join(spec.states)}, not {given.shape}."
            )
        state, derived = spec.widen(np.atleast_1d(given), lacking), [*lacking, *self.memory.derived]
        state[spec.index(derived)] = 0
        return state, derived
