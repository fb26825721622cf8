"""What may be sent to the motors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mbrl.core.errors import Array, InputError, as_array, check_names
from mbrl.core.storage import Saveable

Limits = Mapping[str, tuple[float, float]]
SafeAction = Mapping[str, float] | Sequence[float] | Array | float
Levels = Mapping[str, Sequence[float]]

FOR_LEVELS = "QLearner, MPCLearner and MPC take discrete actions."
ON_LEVEL = 0.01  # of the least gap between two levels: nearer than this is a number's rounding


class Actuators(Saveable, kind="Actuators"):
    """Named actions with their limits, and the action that is always safe to send.

    Args:
        limits: (low, high) of each action, in the action vector's order.
        safe_action: by name, or in order. Left out, it is zero where the limits straddle zero.
        levels: for each discrete action, the only values that it can take. The outer two become
            its limits.
    """

    def __init__(
        self, limits: Limits, safe_action: SafeAction | None = None, levels: Levels | None = None
    ) -> None:
        if not isinstance(limits, Mapping) or not limits:
            raise InputError('Give actions as names with limits, like {"force": (-10, 10)}.')
        self.names = tuple(limits)
        self.low, self.high = np.transpose([_read_limits(*item) for item in limits.items()]).copy()
        self.levels, levels = dict[str, tuple[float, ...]](), levels or {}
        check_names("levels", levels, self.names)
        for i, name in enumerate(self.names):
            if name in levels:
                self.levels[name] = own = read_levels(name, levels[name])
                if own[0] < self.low[i] or own[-1] > self.high[i]:
                    raise InputError(f"The levels of {name!r} leave its limits {limits[name]}.")
                self.low[i], self.high[i] = own[0], own[-1]
        self._grids = {self.names.index(name): np.array(own) for name, own in self.levels.items()}
        self.middle, self.reach = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.stated_safe_action = None if safe_action is None else self._read_safe(safe_action)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.low.tolist(), self.high.tolist(), strict=True)
        return dict(zip(self.names, pairs, strict=True))

    @property
    def has_safe_action(self) -> bool:
        straddle = (self.low < 0) & (self.high > 0) & (self.snap(0 * self.low) == 0)
        return self.stated_safe_action is not None or bool(straddle.all())

    @property
    def resting_action(self) -> Array:
        """What an idle plant is taken to get: the safe action, or mid-range where none is known."""
        return self.safe_action() if self.has_safe_action else self.snap(self.middle.copy())

    def safe_action(self, why: str = "It is needed") -> Array:
        """The safe action, (m,). Where it can't be known this raises, starting with `why`."""
        if self.stated_safe_action is not None:
            return self.stated_safe_action.copy()
        if not self.has_safe_action:
            level = " and have it as a level" * bool(self.levels)
            raise InputError(
                f"{why}, but no safe action is known: the limits {self.limits} don't all "
                f"straddle zero{level}. State `safe_action` in the spec."
            )
        return np.zeros(len(self))

    def clip(self, action: Array) -> Array:
        return np.clip(action, self.low, self.high)

    def snap(self, actions: Array) -> Array:
        """`actions` (..., m), with each discrete one at its nearest level."""
        if self._grids:
            actions = np.array(actions, dtype=np.float64)
            for i, grid in self._grids.items():
                actions[..., i] = grid[nearest_level(grid, actions[..., i])]
        return actions

    def off_level(self, actions: Array) -> np.ndarray:
        """Which of `actions` (..., m) are discrete, and yet at none of their levels."""
        gaps = [np.diff(self._grids[i]).min() if i in self._grids else 0 for i in range(len(self))]
        return abs(actions - self.snap(actions)) > ON_LEVEL * np.array(gaps)

    def check_continuous(self, what: str) -> None:
        """Refuse discrete actions, on behalf of `what` can't use them."""
        for name in self.levels:
            raise InputError(
                f"{what} needs continuous actions, but {name!r} is discrete. {FOR_LEVELS}"
            )

    def state(self) -> dict[str, Any]:
        own = {"limits": self.limits, "safe_action": self.stated_safe_action}
        return own | {"levels": self.levels}

    def _read_safe(self, action: SafeAction) -> Array:
        if isinstance(action, Mapping):
            check_names("safe_action", action, self.names)
            if missing := [name for name in self.names if name not in action]:
                raise InputError(f"safe_action needs a value for {', '.join(missing)} too.")
            action = [action[name] for name in self.names]
        safe = as_array("safe_action", np.atleast_1d(action), (len(self),))
        if (safe != self.clip(safe)).any():
            raise InputError(f"safe_action {safe.tolist()} is outside the limits {self.limits}.")
        if (safe != self.snap(safe)).any():
            raise InputError(f"safe_action {safe.tolist()} isn't at the levels {self.levels}.")
        return safe


def nearest_level(levels: Array, values: Array) -> np.ndarray:
    """The places in the rising `levels` (k,) that are nearest to `values`; the lower, in a tie."""
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def read_levels(name: str, levels: Sequence[float]) -> tuple[float, ...]:
    """Checked, and in rising order."""
    values = np.unique(as_array(f"The levels of {name!r}", levels, ("levels",)))
    if len(values) < max(len(levels), 2):
        raise InputError(f"The levels of {name!r} must be two or more, each given once.")
    return tuple(values.tolist())


def _read_limits(name: str, limits: tuple[float, float]) -> Array:
    pair = as_array(f"The limits of {name!r}", limits, (2,), finite=False)
    if not np.isfinite(pair).all():
        raise InputError(
            f"The limits of action {name!r} must be finite, not {pair.tolist()}: infinite limits "
            "leave exploration without a scale. Give the range that the motor may really use."
        )
    if pair[0] >= pair[1]:
        raise InputError(f"The limits of {name!r} must be (low, high), not {pair.tolist()}.")
    return pair
