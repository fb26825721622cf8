"""Telling a sensor that has frozen from a rig that stands still."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec

HISTORY = 8  # [steps] of change that tell how a reading came to rest


class FreezeDetector:
    """Watches for readings that repeat exactly while the rig is driven: a stuck-at fault.

    A coarse sensor on a slow or sticking plant repeats too, so that alone is no evidence. It is
    if the reading was moving fast or noisy just before, or if no position responds to a large
    action. Positions are watched one by one, and other states only if every reading repeats.

    Args:
        measured: the names of a reading's entries.
        patience: [s] for which a reading may repeat. By default 5 steps and at least 0.2 s, or
            five times that if a large action is the only evidence.
    """

    def __init__(self, spec: SystemSpec, measured: Sequence[str], patience: float | None) -> None:
        self._spec, self._names = spec, np.array(measured)
        angles = np.flatnonzero(np.isin(self._names, spec.angles))
        self._space = StateSpace(len(measured), tuple(angles.tolist()))
        self._is_position = np.isin(self._names, list(spec.velocities))
        self._patience = max(round((patience or 0.2) / spec.dt), 1 if patience else 5)
        self._long_patience = self._patience * (1 if patience else 5)
        self._last: Array | None = None
        self._changes = deque([np.zeros(len(measured))] * HISTORY, maxlen=HISTORY)
        self._sent: deque[Array] = deque()
        self._held = np.zeros(len(measured), dtype=int)  # [steps]
        self._abrupt = np.zeros(len(measured), dtype=bool)
        self._has_rested = np.zeros(len(measured), dtype=bool)
        self._resolution = np.full(len(measured), np.inf)  # the least change seen

    def check(self, reading: Array, sent: Array) -> str:
        """Why a sensor is taken to be frozen, or "". `sent` (m,) came before `reading`."""
        if not np.isfinite(reading).all():
            return ""
        last, self._last = self._last, reading
        if last is None:
            return ""
        change = self._space.difference(reading, last)
        still = change == 0
        self._abrupt = np.where(self._held == 0, self._was_changing(), self._abrupt)
        self._held = np.where(still, self._held + 1, 0)
        self._has_rested |= still
        self._resolution = np.minimum(self._resolution, np.where(still, np.inf, abs(change)))
        self._changes.append(change)
        self._sent.append(sent)
        if len(self._sent) > self._long_patience:
            self._sent.popleft()

        actuators = self._spec.actuators
        if (abs(sent - actuators.safe_action()) < 0.02 * actuators.reach).all():
            return ""
        held = self._held >= self._patience
        frozen = held & self._abrupt & (self._is_position | held.all())
        if self._held.min() >= self._long_patience and self._is_strongly_excited():
            frozen |= self._is_position
        if not frozen.any():
            return ""
        return (
            f"the reading of {', '.join(self._names[frozen])} hasn't changed for "
            f"{self._held[frozen].min() * self._spec.dt:.3g} s although the rig is driven, as from "
            "a frozen sensor or a jam. If that is normal for this rig, raise `frozen_after`"
        )

    def _was_changing(self) -> np.ndarray:
        """Which readings were noisy, or moving without slowing down, until the last step."""
        changes = np.array(self._changes)
        size = abs(changes[-4:])
        resolved = ~self._has_rested | (size[-1] > 2.5 * self._resolution)
        moving = size.all(0) & (size[-1] >= size.max(0) / 2) & resolved
        # An encoder that dithers between two counts comes back to the same values.
        distinct = np.diff(np.sort(changes.cumsum(0), axis=0), axis=0) > self._resolution / 2
        noisy = distinct.all(0) & ((changes[1:] * changes[:-1] < 0).sum(0) >= 2)
        return moving | noisy

    def _is_strongly_excited(self) -> bool:
        """Whether an action has swept over half of its range, or stayed at a limit."""
        sent, actuators = np.array(self._sent), self._spec.actuators
        at_limit = (abs(sent - actuators.middle) > 0.95 * actuators.reach).all(0)
        active = (sent != actuators.safe_action()).any(0)
        return bool(((np.ptp(sent, axis=0) > actuators.reach) | (at_limit & active)).any())
