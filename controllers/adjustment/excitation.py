"""Whether the target's episodes show what each of its actions does."""

import numpy as np
import torch

from controllers.adjustment.forward import effects
from mbrl.core.errors import Array, InputError
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import driven
from mbrl.system.angles import embed
from mbrl.system.spec import SystemSpec

NEGLIGIBLE = 1e-4  # of half an action's range
CLEAR = 5.0  # an effect counts as seen when it is this many standard errors


def free_parts(spec: SystemSpec, states: Array, actions: Array) -> Array:
    """(T, m): each action, less what a linear law of the states and the other actions explains.

    Only that part tells an action's effect from the effect of what it was a reply to.
    """
    known = np.column_stack([embed(torch.tensor(states), spec.is_angle), np.ones(len(states))])
    free = actions.copy()
    for i, column in enumerate(free.T):
        others = np.hstack([known, np.delete(actions, i, axis=1)])
        column -= others @ np.linalg.lstsq(others, column)[0]
    return free


def check_excitation(spec: SystemSpec, states: Array, actions: Array) -> None:
    """Refuse data in which an action never varied of itself."""
    enough = len(states) > 2 * (spec.n_states + spec.n_actions)  # any law fits a few steps
    varied = free_parts(spec, states, actions) if enough else actions
    for name, size in zip(spec.actions, varied.std(0) / spec.actuators.reach, strict=True):
        if size < NEGLIGIBLE:
            raise InputError(
                f"Too little excitation to identify the effect of {name!r}: in the target's "
                "episodes it is constant, or only follows the state or the other actions. Add an "
                "episode run with `learner.explorer`."
            )


def unidentified(model: Dynamics, states: Array, actions: Array) -> list[str]:
    """The actions whose effect on the next state is lost in the noise."""
    spec, rows = model.spec, driven(model.spec)
    moved = effects(model, states, actions) * free_parts(spec, states, actions)[:, None]
    clear = (np.square(moved).sum(0)[rows] / model.fitted.noise[rows, None]).sum(0) > CLEAR**2
    return [name for name, seen in zip(spec.actions, clear, strict=True) if not seen]
