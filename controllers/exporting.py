"""Policies and controllers as C."""

from typing import Literal

from mbrl.core.errors import InputError
from mbrl.core.storage import PathLike
from mbrl.learner import Learner
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.light import LightPolicy
from mbrl.symbolic.c_code import write_c
from mbrl.system.actuators import SafeAction


def export_c(
    thing: Learner | Policy,
    path: PathLike,
    safe_action: SafeAction | None = None,
    *,
    precision: Literal["double", "float"] = "double",
) -> None:
    """Write a policy, or a learner's, to `path`, which is NAME.c, and to NAME.h beside it.

    Args:
        thing: a network policy, an adjusted one, an `MPC`, a `SafetyFilter`, or a learner of one.
        safe_action: replaces the spec's, and is needed where that has none.
        precision: the C type of all numbers. "float" is for a microcontroller without doubles.
    """
    policy = thing.policy if isinstance(thing, Learner) else thing
    if isinstance(thing, Learner) and isinstance(policy, FunctionPolicy):
        raise InputError("This learner has no policy to export yet. Let it learn from a trial.")
    if not isinstance(policy, Policy):
        raise InputError(
            f"A {type(policy).__name__} can't be exported as C, since it isn't a policy. "
            "For a model in CasADi, see mbrl.symbolic."
        )
    write_c(
        policy.full if isinstance(policy, LightPolicy) else policy, path, safe_action, precision
    )
