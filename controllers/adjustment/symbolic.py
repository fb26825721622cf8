"""An adjusted policy in CasADi, for C and for its light form."""

from typing import Any

from casadi import SX

from controllers.adjustment.policy import AdjustedPolicy
from mbrl.core.errors import Array, InputError
from mbrl.core.tracing import from_torch
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.symbolic.functions import clip
from mbrl.symbolic.policies import Code, Decision, guarded, translate
from mbrl.symbolic.registers import Registers


@translate.register
def _adjusted(
    policy: AdjustedPolicy, observation: SX, registers: Registers, safe: Array
) -> Decision:
    source = policy.source
    if not isinstance(source.policy, Policy) or isinstance(source.policy, FunctionPolicy):
        raise InputError(
            f"This policy calls its source, a {type(source.policy).__name__}, which can't be "
            "exported as C. Export `policy.built_in()`, in which a network imitates the source, "
            "and try that out first."
        )
    seen = source.episodes[0]
    typical = {"state": policy.memory.space.zero}
    arrival = from_torch("prediction", policy.arrival, typical).expand()
    adjust = from_torch("adjustment", policy.adjust, typical | {"wanted": seen.actions[0]}).expand()

    def act(state: SX, registers: Registers) -> tuple[SX, Any]:
        state, idle = arrival(state), source.policy.actuators.resting_action
        wanted = translate(source.policy, state[source.columns], registers, idle)
        action = clip(wanted.action, *source.bounds)
        if policy.allocation:
            outputs = registers.add(policy.allocation.reference.idle)
            action = policy.allocation.reference.lagged(outputs.before, action)
            registers.write(outputs, action, wanted.code == Code.OK)
        return adjust(state, action), wanted.code

    return guarded(policy, observation, registers, safe, act)
