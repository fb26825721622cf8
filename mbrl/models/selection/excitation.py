"""Persistent excitation: whether some steps can show what each action does."""

from typing import Literal

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.system.spec import SystemSpec

NEGLIGIBLE = 1e-4  # of half an action's range


def free_parts(spec: SystemSpec, states: Array, actions: Array) -> Array:
    """(T, m): each action, less what a linear law of the states (T, n) and other actions explains.

    Only that part tells an action's effect from the effect of what it was a reply to.
    """
    known = np.c_[states, spec.space.features(states), np.ones(len(states))]
    free = actions.copy()
    for i, column in enumerate(free.T):
        others = np.hstack([known, np.delete(actions, i, axis=1)])
        column -= others @ np.linalg.lstsq(others, column)[0]
    return free


def unexcited(
    spec: SystemSpec, states: Array, actions: Array, least_share: float = 0.0
) -> dict[str, Literal["constant", "feedback"]]:
    """The actions that never varied of themselves, and why.

    A free part below `least_share` of an action's standard deviation counts as none.
    """
    enough = len(states) > 2 * (spec.space.feature_size + spec.n_actions)  # any law fits a few
    free = free_parts(spec, states, actions) if enough else actions
    sizes = actions.std(0), free.std(0), NEGLIGIBLE * spec.actuators.reach
    return {
        name: "constant" if whole < least else "feedback"
        for name, whole, own, least in zip(spec.actions, *sizes, strict=True)
        if own < max(least, least_share * whole)
    }


def check_excitation(
    spec: SystemSpec,
    states: Array,
    actions: Array,
    remedy: str = "Add an episode that varies it.",
) -> None:
    """Refuse states (T, n) and actions (T, m) in which an action never varied of itself."""
    for name, cause in unexcited(spec, states, actions).items():
        why = "is constant" if cause == "constant" else "only follows the state or other actions"
        raise InputError(
            f"Too little excitation to identify the effect of {name!r}: it {why}. {remedy}"
        )
