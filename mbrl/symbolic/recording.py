"""What a policy's file holds beside the policy, so that a `LightPolicy` can run it."""

import warnings
from typing import Any

from mbrl.core.errors import InputError
from mbrl.core.tape import record
from mbrl.policies.base import Policy, StatePolicy
from mbrl.symbolic.program import Program


def light_form(policy: Policy) -> dict[str, Any]:
    """The file's entry "light", or nothing for a policy that isn't plain arithmetic."""
    try:
        return {"light": _form(policy)}
    except InputError:
        return {}
    except Exception as error:  # the policy itself must be saved, whatever becomes of this
        warnings.warn(f"The policy is saved without its light form: {error!r}", stacklevel=4)
        return {}


def _form(policy: Policy) -> dict[str, Any]:
    program = Program.of(policy, policy.actuators.resting_action, solvers=False)
    watched, goal = program.registers.watched, program.decision.goal
    return {
        "tape": record(program.law("law", *(state for _, state in watched))),
        "first": program.first,
        "applied": program.start(program.decision.applied),
        "goal": program.start(goal) if goal else 0,
        "goals": goal.ranges if goal else {},
        "layouts": _layouts(policy, program.observed),
        "spec": policy.spec,  # type: ignore[attr-defined]
        "actuators": policy.actuators,
        "watched": [spec for spec, _ in watched],
    }


def _layouts(policy: Policy, observed: list[str]) -> list[tuple[int, list[int]]]:
    """For each width of observation that holds all of the `observed` states, their columns."""
    layouts = [observed]
    if isinstance(policy, StatePolicy):
        spec = policy.spec
        layouts += [[*spec.states], [name for name in spec.states if name not in spec.derived]]
    return [(len(names), [*map(names.index, observed)]) for names in layouts]
