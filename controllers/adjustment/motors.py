"""The inverse of a mechanism's motors: the command that gives a wanted output."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.mechanism import Mechanism

RAMP = 0.25  # of a dead zone: smaller outputs cross it only in part, lest noise cause chatter
MOST_LEAD = 0.85  # the lead amplifies noise by 1 / (1 − this)


def poles(mechanism: Mechanism) -> Array:
    """(m,): the share of each motor's gap from its command that is left after a step."""
    lag = mechanism.coefficients[0, mechanism.layout.lag]
    return np.exp(-mechanism.form.dt / lag.clip(min=1e-12))


@dataclass
class MotorInverse(Saveable, kind="MotorInverse"):
    """A lead against each motor's lag, and then a jump over its dead zone.

    Held at r for a step, a motor's output goes from a to r + `lead` (a − r), so the set-point for
    a wanted output w is r = (w − lead a) / (1 − lead).
    """

    dead_zone: Array  # (m,)
    lead: Array  # (m,)

    @classmethod
    def of(cls, model: Dynamics) -> Self | None:
        """None if the model knows of neither."""
        if model.mechanism is None:
            return None
        mean = model.mechanism.mean
        dead, lead = mean.coefficients[0, mean.layout.dead_zone], poles(mean).clip(max=MOST_LEAD)
        return cls(dead, lead) if dead.any() or lead.any() else None

    def __call__(self, wanted: Tensor, outputs: Tensor | None = None) -> Tensor:
        """Commands (..., m), for motors that are at `outputs`, or else have settled."""
        dead, lead = map(wanted.new_tensor, (self.dead_zone, self.lead))
        if outputs is not None:
            wanted = (wanted - lead * outputs) / (1 - lead)
        return wanted + torch.minimum(torch.maximum(wanted / RAMP, -dead), dead)
