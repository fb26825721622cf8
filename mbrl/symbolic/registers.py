"""The memory of a generated program, as CasADi symbols."""

import sys
from dataclasses import dataclass, field
from typing import Any

import casadi
import numpy as np
from casadi import SX
from numpy.typing import ArrayLike

from mbrl.core.errors import Array


@dataclass
class Register:
    """A part of the memory: what it holds after a reset, before this step, and after it."""

    first: Array
    before: SX
    after: SX


@dataclass
class Registers:
    """All of a program's memory. Nested policies write to it only where `running` holds."""

    parts: list[Register] = field(default_factory=list)
    running: Any = True

    def add(self, first: ArrayLike) -> Register:
        values = np.atleast_1d(np.array(first, dtype=np.float64))
        symbols = SX.sym("memory", len(values))
        self.parts.append(Register(values, symbols, symbols))
        return self.parts[-1]

    def write(self, register: Register, value: Any, when: Any = True) -> None:
        register.after = casadi.if_else(casadi.logic_and(self.running, when), value, register.after)

    def only_if(self, condition: SX) -> "Registers":
        return Registers(self.parts, casadi.logic_and(self.running, condition))


def is_finite(values: SX) -> SX:
    return casadi.logic_all(casadi.fabs(values) <= sys.float_info.max)
