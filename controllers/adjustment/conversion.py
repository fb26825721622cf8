"""From the source's actions to the target's, as far as units and signs explain it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.adjustment.labels import Labels
from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.actuators import Actuators
from mbrl.system.rotations import Values, like

RIDGE = 1e-3  # of the standardised actions
PLAUSIBLE = (
    4.0  # a payload or a worn motor may change an action by this factor; beyond it, units do
)
UNEXPLAINED = 0.3  # the share of the labels' variance that a new conversion may leave


@dataclass
class Conversion(Saveable, kind="Conversion"):
    """u = offset + gain uₛ. It is what the policy does where the models know nothing."""

    offset: Array  # (m,)
    gain: Array  # (m, mₛ)

    @classmethod
    def guess(cls, target: Actuators, source: Actuators, sent: Array) -> Self:
        """Before any trial, from the actions (T, mₛ) that the source was sent.

        They pass unchanged, unless the target's limits would cut most of one off: then its units
        must differ, and range maps to range. With another number of actuators nothing is known.
        """
        if len(target) != len(source):
            return cls(target.resting_action, np.zeros((len(target), len(source))))
        foreign = np.square(target.clip(sent) - sent).sum(0) > 0.3 * np.square(sent).sum(0)
        # A motor that pushes both ways is taken to do so equally, though one way went unused.
        two_way = (source.low < 0) & (source.high > 0)
        middle = np.where(two_way, 0, source.middle)
        gain = np.where(foreign, target.reach / (source.reach + abs(source.middle - middle)), 1)
        return cls(foreign * (target.middle - gain * middle), np.diag(gain))

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.gain, np.eye(len(self.gain))) and not self.offset.any()

    def refitted(self, labels: Labels) -> Self:
        """A copy, with each action fitted anew whose sign or size the labels flatly contradict.

        An action that has a counterpart keeps to it: along one path, all of them may look alike.
        """
        offset, gain = self.offset.copy(), self.gain.copy()
        for i, (y, variance) in enumerate(zip(labels.actions.T, labels.variance.T, strict=True)):
            weights = 1 / (variance + (variance.mean() or 1))
            weights /= weights.sum()
            converted = labels.source_actions @ gain[i]
            agreement, size = weights @ (converted * (y - offset[i])), weights @ converted**2
            if size / PLAUSIBLE < agreement < size * PLAUSIBLE:
                continue
            used = np.flatnonzero(gain[i]) if gain[i].any() else np.arange(len(gain[i]))
            x = labels.source_actions[:, used]
            dx, dy = x - weights @ x, y - weights @ y
            gram = dx.T * weights @ dx
            slope = np.linalg.lstsq(gram + RIDGE * np.diag(gram.diagonal()), dx.T * weights @ dy)[0]
            explains = weights @ (dy - dx @ slope) ** 2 < UNEXPLAINED * weights @ dy**2
            # A slowly changing load can mimic a reversed motor, but not from step to step.
            if explains and np.diff(x @ slope) @ np.diff(y) > 0:
                offset[i], gain[i, used] = weights @ (y - x @ slope), slope
        return type(self)(offset, gain)

    def __call__(self, source_actions: Values) -> Values:
        """(..., mₛ) to (..., m)."""
        return (
            like(source_actions, self.offset) + source_actions @ like(source_actions, self.gain).T
        )
