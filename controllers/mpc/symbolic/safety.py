"""The `SafetyFilter`, with a policy that can be exported or with the caller's own."""

from dataclasses import replace

import casadi
from casadi import DM, MX, SX

from controllers.mpc.safety import UNCHANGED, SafetyFilter
from controllers.mpc.symbolic import terms
from controllers.mpc.symbolic.limits import Margins
from controllers.mpc.symbolic.receding import SymbolicHorizon
from controllers.mpc.symbolic.task import Budget
from mbrl.core.errors import Array, InputError
from mbrl.policies.brake import CAUTIOUS
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.light import Code
from mbrl.symbolic import functions as fn
from mbrl.symbolic.brake import braked
from mbrl.symbolic.policies import Decision, translate
from mbrl.symbolic.registers import Registers, Subroutine, is_finite


@translate.register
def _filter(policy: SafetyFilter, observation: SX, registers: Registers, safe: Array) -> Decision:
    inner, actuators = policy.policy, policy.actuators
    if not isinstance(inner, FunctionPolicy):
        wanted = translate(inner, observation, registers, safe)
    elif inner.function is None:
        action = registers.add(actuators.resting_action, name="wanted").before
        code = casadi.if_else(is_finite(action), Code.OK, Code.BAD_ACTION)
        wanted = Decision(action, code, registers.add(actuators.resting_action))
    else:
        raise InputError(
            "This SafetyFilter's policy is a Python function, which can't be exported as C. Export "
            "SafetyFilter(mbrl.FunctionPolicy(spec), model), and pass each action of your own "
            "controller to its `propose` function."
        )
    decision = _Filter(policy, registers, wanted, observation).decision(
        observation, safe, wanted.applied, wanted.code
    )
    return replace(decision, goal=wanted.goal)


class _Filter(SymbolicHorizon[SafetyFilter]):
    budget = Budget(4, 1e-4, 1e-7)

    def __init__(
        self, controller: SafetyFilter, registers: Registers, wanted: Decision, observation: SX
    ) -> None:
        super().__init__(controller, registers)
        actuators, self._observation = self.own.actuators, observation
        self._wanted = fn.clip(wanted.action, actuators.low, actuators.high)

    def objective(
        self, guess: MX, margins: Margins, disturbance: MX, routine: Subroutine
    ) -> terms.Objective:
        own, size = self.own._deviation(), self.model.size
        given = MX(casadi.horzcat(DM(own.targets), DM(own.weights)).T)
        given[size : self.model.width, 0] = routine.read(self._wanted)
        stage = terms.Term(terms.goal_stage(self.model, saturating=False), given)
        return terms.Objective(stage, own.typical)

    def final_action(
        self, action: MX, trusted: MX, last: MX, followed: MX, routine: Subroutine
    ) -> MX:
        wanted, reach = routine.read(self._wanted), self.own.actuators.reach
        action = casadi.if_else(
            fn.every(casadi.fabs(action - wanted) < UNCHANGED * reach), wanted, action
        )
        reading, derived = routine.read(self._observation), self.own.memory.derived
        restrained = braked(
            self.own._brake, CAUTIOUS, reading, derived, last, followed, action, routine
        )
        return casadi.if_else(trusted, action, restrained)
