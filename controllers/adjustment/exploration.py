"""How much noise the target's trials get."""

import numpy as np

from controllers.adjustment.conversion import Conversion
from controllers.adjustment.source import Source
from mbrl.models.inverse import transitions
from mbrl.policies.explorer import GUIDED
from mbrl.system.spec import SystemSpec

UNGUIDED = 0.3  # the noise where the source's actions say nothing of the target's
LATER = 0.2  # the share of the noise that is kept once there is an adjustment
MOST_MOTORS = 16  # of a body, with whose number the noise grows
NEAR_LIMIT = 0.4  # of the distance from the start to a state limit


def default_noise(target: SystemSpec, source: Source) -> float:
    """In the first trial, as a share of half of each action's range."""
    if source.spec.n_actions != target.n_actions:
        return UNGUIDED
    # Feedback moves a body's motors together, and only the noise tells them apart.
    return GUIDED * (min(target.n_actions, MOST_MOTORS) if target.body else 1) ** 0.5


def probing_noise(target: SystemSpec, source: Source, conversion: Conversion) -> float | None:
    """The size of noise that runs alone in the first trial, or `None` if the source policy may run.

    A source that heads for a state limit gives the brake no time to learn which way to push. The
    noise pushes no harder than the source. A body, or a plant that bears a load, can't be let go.
    """
    if target.body:
        return None
    pushes = conversion(transitions(source.episodes)[1]) - target.actuators.resting_action
    path = target.in_turn(source.episodes[0].observations)
    low, high = path[0] + NEAR_LIMIT * (np.array(target.state_bounds()) - path[0])
    if ((low <= path) & (path <= high)).all() or (abs(pushes.mean(0)) > pushes.std(0)).any():
        return None
    return float((pushes.std(0) / target.actuators.reach).min())
