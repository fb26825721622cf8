"""A policy's whole step as one CasADi function, from which C and the light form are both made."""

from dataclasses import dataclass
from typing import Any, Self

import casadi
import numpy as np

from mbrl.core.errors import Array
from mbrl.policies.base import Policy, StatePolicy
from mbrl.symbolic import missions  # noqa: F401 (it registers a rule)
from mbrl.symbolic.policies import Decision, translate
from mbrl.symbolic.registers import Register, Registers


@dataclass(frozen=True)
class Program:
    """`observed` names the entries of `observation`: the states that the rig measures."""

    observed: list[str]
    observation: casadi.SX
    registers: Registers
    decision: Decision

    @classmethod
    def of(cls, policy: Policy, safe: Array, *, solvers: bool = True) -> Self:
        """For a policy that sends `safe` (m,) when something is wrong."""
        policy.actuators.check_continuous("The export to C")
        derived = policy.memory.derived if isinstance(policy, StatePolicy) else ()
        states = getattr(getattr(policy, "spec", None), "states", ())
        observed = [name for name in states if name not in derived]
        observation, registers = casadi.SX.sym("observation", len(observed)), Registers(solvers)
        return cls(
            observed, observation, registers, translate(policy, observation, registers, safe)
        )

    @property
    def first(self) -> Array:
        """The memory after a reset."""
        return np.concatenate([part.first for part in self.registers.parts])

    def start(self, register: Register) -> int:
        """Where a register begins in the memory."""
        parts = self.registers.parts
        return sum(len(part.first) for part in parts[: parts.index(register)])

    def law(self, name: str, *more: Any) -> casadi.Function:
        """(observation, memory) → (action, code, memory, *more)."""
        before = casadi.vertcat(*(part.before for part in self.registers.parts))
        after = casadi.vertcat(*(part.after for part in self.registers.parts))
        outputs = self.decision.action, self.decision.code, after, *more
        dense = [casadi.densify(casadi.SX(output)) for output in outputs]
        return casadi.Function(name, [self.observation, before], dense, {"cse": True})
