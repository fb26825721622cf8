"""A `Mission` in CasADi. Only the stage that runs is evaluated."""

import casadi
import numpy as np
from casadi import SX

from mbrl.core.errors import Array
from mbrl.core.tracing import from_torch
from mbrl.policies.mission import Mission
from mbrl.symbolic.policies import Code, Decision, guarded, translate
from mbrl.symbolic.registers import Registers


@translate.register
def _mission(policy: Mission, observation: SX, registers: Registers, safe: Array) -> Decision:
    space, stages, m = policy.memory.space, policy.stages, policy.spec.n_actions
    typical = {"state": space.normalised(space.zero + 0.1)}
    first_frame = from_torch("frame", policy.first_frame, typical).expand()
    typical["frame"] = np.full(first_frame.numel_out(), 0.05)
    # Unexpanded, a network stays a loop over a table of weights.
    steps = [from_torch("stage", stage.step, typical) for stage in stages]
    chosen = casadi.Function.conditional("stages", steps, steps[-1])

    def act(state: SX, registers: Registers) -> tuple[SX, Code]:
        kept = [registers.add(np.zeros(size)) for size in (1, 1, 1, len(typical["frame"]))]
        number, clock, near, frame = (register.before for register in kept)
        frame = casadi.if_else(number + clock == 0, first_frame(state), frame)
        result = chosen.call([number, state, frame], False, True)[0]
        clock, near, over = clock + 1, (near + 1) * result[m], SX(0)
        for i, stage in enumerate(stages[:-1]):
            arrived = stage.until_arrival * (near >= stage.dwell)
            over += (number == i) * casadi.logic_or(clock >= stage.behaviour.steps, arrived)
        after = number + over, clock * (1 - over), near * (1 - over)
        for register, value in zip(
            kept, (*after, casadi.if_else(over, result[m + 1 :], frame)), strict=True
        ):
            registers.write(register, value)
        return result[:m], Code.OK

    return guarded(policy, observation, registers, safe, act)
