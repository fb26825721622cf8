"""The memory of a generated program, as CasADi symbols."""

from dataclasses import dataclass, field, replace
from typing import Any

import casadi
import numpy as np
from casadi import SX
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.system.actuators import Limits
from mbrl.system.spec import SystemSpec


@dataclass(eq=False)
class Register:
    """A part of the memory: what it holds after a reset, before this step, and after it.

    One that the caller may set has the `ranges` of what it holds, by name.
    """

    first: Array
    before: SX
    after: SX
    ranges: Limits


@dataclass
class Registers:
    """All of a program's memory. Nested policies write to it only where `running` holds.

    Attributes:
        solvers: whether the program may call an optimiser.
        watched: the states that are checked against a spec's limits, for saying which one broke.
    """

    solvers: bool = True
    parts: list[Register] = field(default_factory=list)
    watched: list[tuple[SystemSpec, SX]] = field(default_factory=list)
    running: Any = True

    def add(self, first: ArrayLike, ranges: Limits | None = None) -> Register:
        values = np.atleast_1d(np.array(first, dtype=np.float64))
        symbols = SX.sym("memory", len(values))
        self.parts.append(Register(values, symbols, symbols, ranges or {}))
        return self.parts[-1]

    def write(self, register: Register, value: Any, when: Any = True) -> None:
        register.after = casadi.if_else(casadi.logic_and(self.running, when), value, register.after)

    def watch(self, spec: SystemSpec, state: SX) -> None:
        """The state is NaN in a step in which its policy doesn't run."""
        if spec.state_limits:
            self.watched.append((spec, casadi.if_else(self.running, state, np.nan)))

    def only_if(self, condition: SX) -> "Registers":
        return replace(self, running=casadi.logic_and(self.running, condition))


def is_finite(values: Any) -> Any:
    return casadi.logic_all(casadi.vec(casadi.fabs(values) < np.inf))
