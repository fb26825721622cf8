"""Braking before a state limit, by each limited state's `Response` alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.response import LONGEST, Channel, Response, braked_limits, channels, fit_runs
from mbrl.policies.rates import Rates
from mbrl.system.spec import SystemSpec

# Shares of the *room*, which is the distance from where an episode starts to a limit.
WORKING = 0.9  # what a policy may use
CAUTIOUS = 0.7  # the same for noise alone, and for a policy whose model has proved wrong
RECENT = 12  # [blocks] in which a disturbance is remembered


class Danger(NamedTuple):
    """`side` (±1) times the state `name` is about to pass `bound`."""

    name: str
    side: int
    bound: float


class Brake:
    """Follows one episode, and changes an action as little as it must to stop before each limit.

    Attributes:
        limits: those that it keeps.
        responses: those given, and those that the episode has shown so far.
    """

    def __init__(self, spec: SystemSpec, responses: Mapping[str, Response], rates: Rates) -> None:
        self.spec, self._rates, self.limits = spec, rates, braked_limits(spec)
        self.responses = {name: responses[name] for name in self.limits if name in responses}
        self._to_fit = [name for name in self.limits if name not in responses]
        self._first: dict[str, float] = {}
        self._states: list[Array] = []
        self._actions: list[Array] = []
        self._derived: list[str] = []
        self._next_fit = 0
        self._recent: tuple[dict[str, Channel], dict[str, Response]] | None = None

    def observe(self, observation: Any) -> None:
        """Take in a finite observation."""
        spec, lacking = self.spec, self.spec.lacking(np.size(observation)) or ()
        self._derived, self._recent = [*lacking, *spec.derived], None
        state = spec.in_turn(spec.widen(np.ravel(observation), lacking))
        self._states.append(spec.derive(np.array([*self._states[-1:], state]), self._derived)[-1])
        self._first = self._first or {name: run.values[0] for name, run in self._last(1).items()}
        if self._to_fit and self._next_fit <= (steps := len(self._states)) <= LONGEST:
            self._next_fit = steps + steps // 8
            self.responses |= fit_runs(spec, [self._last(steps)], self._to_fit)

    def applied(self, action: Array) -> None:
        if self._states:
            self._actions[len(self._states) - 1 :] = [action.copy()]

    def straying(self, name: str) -> float:
        """The share of its room that a state has used, or 0 if it isn't moving on outwards."""
        values = self._last(2)[name].values
        moved, lately = values[-1] - self._first[name], values[-1] - values[0]
        return abs(moved) * (moved * lately > 0) / max(self.room(name)[int(moved > 0)], 1e-300)

    def room(self, name: str) -> tuple[float, float]:
        """From the start to a state's lower limit, and to its upper one."""
        start, (low, high) = self._first[name], self.limits[name]
        return max(start - low, 0), max(high - start, 0)

    def dangers(self, action: Array, share: float) -> list[Danger]:
        """Where `action` (m,), and a full brake after it, would use over `share` of the room."""
        found = []
        for name, limits in self.limits.items():
            for side, limit, room in zip((-1, 1), limits, self.room(name), strict=True):
                # With no brake to apply, a margin would only end trials that were doing no harm.
                margin = (1 - share) * room if name in self.responses and room < np.inf else 0
                bound = side * limit - margin
                if bound < np.inf and self._peak(name, side, action) > bound:
                    found.append(Danger(name, side, bound))
        return found

    def restrain(self, action: Array, dangers: list[Danger]) -> Array:
        """The nearest action that averts the `dangers` whose response is known."""
        for name, side, bound in dangers:
            if name in self.responses:
                safe = self._full(name, side, action)
                for _ in range(8):  # bisection
                    middle = self.spec.actuators.snap((action + safe) / 2)
                    if self._peak(name, side, middle) > bound:
                        action = middle
                    else:
                        safe = middle
                action = safe
        last = self._actions[-1] if self._actions else self._rates.first
        return np.clip(action, *self._rates.reachable(last))

    def _peak(self, name: str, side: int, action: Array) -> float:
        if self._recent is None:
            longest = max((response.block for response in self.responses.values()), default=1)
            runs = self._last(RECENT * longest)
            self._recent = runs, {n: known.facing(runs[n]) for n, known in self.responses.items()}
        run, response = self._recent[0][name], self._recent[1].get(name)
        if response is None:
            return _extrapolate(side * run.values)
        brake = self._full(name, side, action)
        lag = (abs(brake - action) / self._rates.limits).max() / 2
        return float(response.peak(run, side, action, brake, lag))

    def _full(self, name: str, side: int, action: Array) -> Array:
        """`action`, with each entry that moves this state at its limit against `side`."""
        push, actuators = side * self.responses[name].gain, self.spec.actuators
        return np.where(push > 0, actuators.low, np.where(push < 0, actuators.high, action))

    def _last(self, steps: int) -> dict[str, Channel]:
        actions = np.reshape(self._actions[-steps:], (-1, self.spec.n_actions))
        return channels(self.spec, np.array(self._states[-steps - 1 :]), actions, self._derived)


def _extrapolate(values: Array) -> float:
    """Where a series will soon be: a step on, or further if it is gathering speed."""
    span = min((len(values) - 1) // 2, 3)
    first, middle, last = values[[-1 - 2 * span, -1 - span, -1]]
    speeding = last - middle > middle - first
    return float(last + (last - middle) * (2 if speeding else 1 / max(span, 1)))
