"""The memory of a generated program, as CasADi symbols."""

from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any

import casadi
import numpy as np
from casadi import MX, SX
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.symbolic.functions import every
from mbrl.system.actuators import Limits
from mbrl.system.spec import SystemSpec


class Caution(IntFlag):
    """What a controller has to say of a step in which it still sent its own action."""

    LEAVING_LIMITS = 1
    BEYOND_DATA = 2
    SOLVE_FAILED = 4


@dataclass(eq=False)
class Register:
    """A part of the memory: what it holds after a reset, before this step, and after it.

    One that the caller may set has the `ranges` of what it holds, by name. One with a `name` has
    a function of its own in C.
    """

    first: Array
    before: SX
    after: SX
    ranges: Limits
    name: str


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

    def add(self, first: ArrayLike, ranges: Limits | None = None, name: str = "") -> Register:
        values = np.atleast_1d(np.array(first, dtype=np.float64))
        symbols = SX.sym("memory", len(values))
        self.parts.append(Register(values, symbols, symbols, ranges or {}, name))
        return self.parts[-1]

    def write(self, register: Register, value: Any, when: Any = True) -> None:
        register.after = casadi.if_else(casadi.logic_and(self.running, when), value, register.after)

    def watch(self, spec: SystemSpec, state: SX) -> None:
        """The state is NaN in a step in which its policy doesn't run."""
        if spec.state_limits:
            self.watched.append((spec, casadi.if_else(self.running, state, np.nan)))

    def named(self, name: str) -> Register | None:
        return next((part for part in self.parts if part.name == name), None)

    def warn(self, warning: Caution, when: SX) -> None:
        """Each warning has a number in one register, which every step clears."""
        if (register := self.named("warnings")) is None:
            register = self.add(np.zeros(len(Caution)), name="warnings")
            register.after = SX.zeros(len(Caution))
        self.write(register, casadi.fmax(register.after, [x is warning for x in Caution]), when)

    def only_if(self, condition: SX) -> "Registers":
        return replace(self, running=casadi.logic_and(self.running, condition))


@dataclass
class Variable:
    """A matrix in a `Subroutine`. Its `value` begins as the last step's, and is kept."""

    value: MX

    def set(self, value: MX, when: MX) -> None:
        self.value = casadi.if_else(when, value, self.value)


class Subroutine:
    """A part of a program that works on matrices. It is one C function, with its registers."""

    def __init__(self, registers: Registers) -> None:
        self._registers = registers
        self._inputs: list[tuple[MX, SX]] = []
        self._variables: list[tuple[Variable, Register]] = []

    def read(self, value: SX) -> MX:
        """A value of the program around it."""
        self._inputs.append((MX.sym("given", *value.shape), casadi.densify(value)))
        return self._inputs[-1][0]

    def add(self, first: ArrayLike) -> Variable:
        matrix = casadi.DM(first)
        register = self._registers.add(matrix.full().ravel("F"))
        variable = Variable(self.read(register.before.reshape(matrix.shape)))
        self._variables.append((variable, register))
        return variable

    def run(self, name: str, *results: MX) -> list[SX]:
        """These `results`, in the program around it, whose registers it then writes."""
        symbols, values = zip(*self._inputs, strict=True)
        kept = [casadi.vec(variable.value) for variable, _ in self._variables]
        outputs = [casadi.densify(part) for part in (*results, *kept)]
        found = casadi.Function(name, symbols, outputs, {"never_inline": True}).call(values)
        for (_, register), value in zip(self._variables, found[len(results) :], strict=True):
            self._registers.write(register, value)
        return list(found[: len(results)])


def is_finite(values: Any) -> Any:
    return every(casadi.fabs(values) < np.inf)
