"""Learned and adjusted policies as C."""

from typing import Any

import numpy as np
from casadi import SX

from controllers.adjustment.policy import AdjustedPolicy
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import PathLike
from mbrl.learner import Learner
from mbrl.policies.base import Policy
from mbrl.policies.decoded import DecodedPolicy
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.symbolic.c_code import write_c
from mbrl.symbolic.policies import Decision, clip, guarded, translate
from mbrl.symbolic.registers import Registers
from mbrl.symbolic.tracing import from_torch
from mbrl.system.actuators import SafeAction


def export_c(
    thing: Learner | Policy, path: PathLike, safe_action: SafeAction | None = None
) -> None:
    """Write a policy, or a learner's, to `path`, which is NAME.c, and to NAME.h beside it.

    `safe_action` replaces the spec's, and is needed where that has none.
    """
    policy = thing.policy if isinstance(thing, Learner) else thing
    if isinstance(thing, Learner) and isinstance(policy, FunctionPolicy):
        raise InputError("This learner has no policy to export yet. Let it learn from a trial.")
    if not isinstance(policy, Policy):
        raise InputError(
            f"A {type(policy).__name__} can't be exported as C, since it isn't a policy. "
            "For a model in CasADi, see mbrl.symbolic."
        )
    write_c(policy, path, safe_action)


@translate.register
def _adjusted(
    policy: AdjustedPolicy, observation: SX, registers: Registers, safe: Array
) -> Decision:
    source = policy.source
    if not isinstance(source.policy, NetworkPolicy | DecodedPolicy | AdjustedPolicy):
        raise InputError(
            f"This policy calls its source, a {type(source.policy).__name__}, which can't be "
            "exported as C. Export `policy.built_in()`, in which a network imitates the source, "
            "and try that out first."
        )
    seen = source.episodes[0]
    typical = {"state": np.zeros(policy.memory.size)}
    arrival = from_torch("prediction", policy.arrival, typical).expand()
    adjust = from_torch("adjustment", policy.adjust, typical | {"wanted": seen.actions[0]}).expand()

    def act(state: SX, registers: Registers) -> tuple[SX, Any]:
        state, idle = arrival(state), source.policy.actuators.resting_action
        wanted = translate(source.policy, state[source.columns], registers, idle)
        return adjust(state, clip(wanted.action, *source.bounds)), wanted.code

    return guarded(policy, observation, registers, safe, act)
