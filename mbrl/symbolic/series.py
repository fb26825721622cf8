"""Values that are known ahead of time, such as a reference, in a generated program's memory."""

from collections.abc import Mapping
from typing import Any

import casadi
import numpy as np
from casadi import DM, MX, SX

from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Registers


class Series:
    """A window of the next `steps` values of each name, which moves on at every step.

    It is filled from the given `values` (T,) or (T, size), and then holds the last. The caller may
    overwrite it, which its last number then says: that is the next place in `values`, or 0.
    """

    def __init__(
        self, name: str, values: Mapping[str, Any], steps: int, registers: Registers
    ) -> None:
        parts = {key: np.reshape(value, (len(value), -1)) for key, value in values.items()}
        length = max(steps, *map(len, parts.values()))
        table = np.hstack([part.take(range(length), 0, mode="clip") for part in parts.values()])
        self.names = names = [
            f"{key}[{i}]" if part.shape[1] > 1 else key
            for key, part in parts.items()
            for i in range(part.shape[1])
        ]
        first = np.append(table[:steps], steps * (length > steps))
        register = registers.add(first, dict.fromkeys(names, (-np.inf, np.inf)), name)
        self._window, place = register.before[:-1].reshape((len(names), -1)), register.before[-1]
        newest = self._window[:, -1]
        if length > steps:
            look_up = fn.function("table", lambda i: MX(DM(table.T))[:, i], 1)
            newest = casadi.if_else(place, look_up(place), newest)
            place = (place > 0) * (place + 1 < length) * (place + 1)
        registers.write(register, fn.flat(self._window[:, 1:], newest, place))

    def at(self, steps: np.ndarray) -> SX:
        """(names, k): the values so many `steps` (k,) from now."""
        return self._window[:, steps.tolist()]
