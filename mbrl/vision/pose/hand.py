"""Which of its actions move a hand, and where they take it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError, as_positive
from mbrl.core.storage import Saveable
from mbrl.system.actuators import Actuators, Limits
from mbrl.vision.pose.camera import displaced

AXES = "x", "y", "z", "roll", "pitch", "yaw"
NEEDED = "x", "y", "z", "yaw"
SLOWEST = 0.02, 0.3  # the least limits that are taken from a recording [m/s, rad/s]


class Hand(Saveable, kind="Hand"):
    """Turns actions (m,) into steps (6,) in the hand's own frame [m, rad], and back.

    Args:
        actions: the limits of each action, in order. x, y, z and yaw are velocities [m/s, rad/s],
            as are roll and pitch if they are there. Any others belong to the tool.
        dt: the length of a step [s].
    """

    def __init__(self, actions: Limits, dt: float) -> None:
        self.actuators, self.dt = Actuators(actions), as_positive("dt", dt)
        names = self.actuators.names
        if missing := [axis for axis in NEEDED if axis not in names]:
            raise InputError(
                f"The hand's velocities must be named x, y, z and yaw, but {', '.join(missing)} "
                f"is not among the actions: {', '.join(names)}."
            )
        self.moves = np.isin(names, AXES)
        self._selection = np.array([[name == axis for axis in AXES] for name in names], float)
        self._fastest = np.minimum(self.actuators.high, -self.actuators.low)
        if (self._fastest[self.moves] <= 0).any():
            raise InputError(f"Each velocity's limits must straddle zero: {self.actuators.limits}.")

    @classmethod
    def of(cls, recorded: Array, actions: Limits | Sequence[str], dt: float) -> Self:
        """For a recording (T, m). Given only names, the limits are its top speeds."""
        names = list(actions)
        if isinstance(actions, str) or not len(names) == len(set(names)) == recorded.shape[1]:
            raise InputError(
                f"The demonstration has {recorded.shape[1]} actions, which need a list of as many "
                f"different names, not {actions!r}."
            )
        if not isinstance(actions, Mapping):
            reaches = abs(recorded).max(0, initial=0)
            for group, least in zip((AXES[:3], AXES[3:]), SLOWEST, strict=True):
                alike = np.isin(names, group)
                reaches[alike] = reaches[alike].max(initial=least)
            actions = {n: (-r or -1, r or 1) for n, r in zip(names, reaches.tolist(), strict=True)}
        limits = (hand := cls(actions, dt)).actuators
        if (beyond := (abs(recorded - limits.middle) > 1.001 * limits.reach).any(0)).any():
            raise InputError(
                f"The demonstration's {names[beyond.argmax()]} passes its limits, so it couldn't "
                "be replayed. Widen them, or record it more slowly."
            )
        return hand

    def steps(self, actions: Array) -> Array:
        """(..., 6) from actions (..., m)."""
        return actions @ self._selection * self.dt

    def action(self, step: Array, tool: Array) -> Array:
        """The action (m,) that heads that way within the limits, with the tool's from `tool`."""
        velocities = self._selection @ step / self.dt
        excess = np.max(abs(velocities[self.moves]) / self._fastest[self.moves], initial=1)
        return np.where(self.moves, velocities / excess, tool)

    def seconds(self, step: Array) -> float:
        """How long a step (6,) takes at full speed."""
        return float(np.max(abs(self._selection @ step)[self.moves] / self._fastest[self.moves]))

    def between(self, pose: Array, goal: Array) -> Array:
        """The step (6,) from one pose to another, along the axes that can move."""
        relative = np.linalg.solve(pose, goal)
        step = np.r_[relative[:3, 3], Rotation.from_matrix(relative[:3, :3]).as_rotvec()]
        return step * self._selection.any(0)

    def state(self) -> dict[str, Any]:
        return {"actions": self.actuators.limits, "dt": self.dt}


class Odometry:
    """A hand's poses, by dead reckoning from its steps (T, 6)."""

    def __init__(self, twists: ArrayLike = ()) -> None:
        self.poses: list[Array] = [np.eye(4)]
        self.twists: list[Array] = []
        for twist in np.asarray(twists):
            self.append(twist)

    def append(self, twist: Array) -> None:
        self.twists.append(twist)
        self.poses.append(displaced(self.poses[-1], twist))

    def at(self, times: ArrayLike) -> Array:
        """The poses (..., 4, 4) after those numbers of steps, which needn't be whole."""
        distinct, back = np.unique(np.clip(times, 0, len(self.twists)), return_inverse=True)
        steps, twists = distinct.astype(int), [*self.twists, np.zeros(6)]
        parts = (distinct - steps)[:, None] * [twists[step] for step in steps]
        return displaced(np.array([self.poses[step] for step in steps]), parts)[back]
