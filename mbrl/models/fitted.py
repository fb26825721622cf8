"""What a dynamics model knows beside its mean: its layout, its noise, and how far to trust it."""

from dataclasses import dataclass, field

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.kinematics import Kinematics
from mbrl.models.response import Response
from mbrl.system.memory import Memory


@dataclass
class DynamicsFit(Saveable, kind="DynamicsFit"):
    """What a fit finds out, beside the regressor's own state."""

    memory: Memory
    kinematics: Kinematics
    noise: Array  # (n,): the variance of each of the kinematics' targets, round its prediction
    sensor_sd: Array  # (n,): of the noise that a policy sees
    process_sd: Array  # (n,): of the rest of each target's noise, which moves the state
    origin: Array  # (size,): the mean of the extended states in the data
    scale: Array  # (size,): their standard deviation; 1 for an angle or a constant
    calibration: Array  # (n,): the factor on each target's variance that held-out steps called for
    unknown_past: Array  # (n,): the variance that a prediction gains without its history
    outliers: np.ndarray  # the steps that were left out, counted through all episodes
    delay: int = 0  # the steps before an action has a marked effect
    responses: dict[str, Response] = field(default_factory=dict)  # by state, for braking
    stride: int = 1  # the control steps in one step of the model
    wheels: list[int] = field(default_factory=list)  # spinning angles on which nothing depends


def state_scale(memory: Memory, origin: Array, sd: Array) -> Array:
    """A `DynamicsFit.scale`, from the states' mean and standard deviation (size,)."""
    return memory.space.select(1.0, np.where(sd <= 1e-12 * abs(origin), 1.0, sd))
