"""The target's forward model, and what it says of each action's effect."""

from collections.abc import Sequence

import numpy as np
import torch

from controllers.adjustment.regressor import MechanicalGP
from mbrl.core.errors import Array
from mbrl.models.base import Regressor
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import driven, transitions
from mbrl.models.rigid_body import LEAST_STEPS, RigidBody, is_mechanism
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

DOUBT = 0.3  # of the GP, away from its data
TOLERANCE = 1.1  # the most that a rigid body's errors may be of the noise that the GP finds


def fit_forward(
    spec: SystemSpec, episodes: Sequence[Episode], regressor: Regressor | None
) -> Dynamics:
    """A model on `regressor`. Without one: a rigid body if that fits the data, and else a GP.

    A first trial seldom gets to where the source went, and only a rigid body carries over to there.
    """
    own = regressor or MechanicalGP(spec, spec.dt / 2, DOUBT)
    model, (states, actions, after) = Dynamics(spec, own, Memory(spec)), transitions(episodes)
    model.fit(episodes)
    enough = len(states) >= LEAST_STEPS * spec.n_states
    if regressor or not (is_mechanism(spec) and enough) or episodes[0].derived:
        return model
    body, rows = RigidBody(spec).fit(episodes), driven(spec)
    reached = body.transition()(torch.tensor(states), torch.tensor(actions)).numpy()
    errors = np.square(spec.difference(after, reached)).mean(0)
    return body if (errors <= TOLERANCE**2 * model.fitted.noise)[rows].all() else model


def effects(model: Dynamics, states: Array, actions: Array) -> Array:
    """(T, n, m): the slope of the next state in each action, across a tenth of its range."""
    step, x, u = model.transition(), torch.tensor(states), torch.tensor(actions)
    nudges = torch.tensor(np.diag(model.spec.actuators.reach / 10))
    slopes = [(step(x, u + nudge) - step(x, u - nudge)) / (2 * nudge.sum()) for nudge in nudges]
    return torch.stack(slopes, -1).numpy()
