"""The inverse of a mechanism's motors: the command that gives a wanted output."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics

RAMP = 0.25  # of a dead zone: smaller outputs cross it only in part, lest noise cause chatter
MOST_LEAD = 0.85  # the lead amplifies noise by 1 / (1 − this)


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
        dead, lag = (mean.coefficients[0, i] for i in (mean.layout.dead_zone, mean.layout.lag))
        if not (dead.any() or lag.any()):
            return None
        return cls(dead, np.exp(-model.spec.dt / lag.clip(min=1e-12)).clip(max=MOST_LEAD))

    def __call__(self, wanted: Tensor, outputs: Tensor | None = None) -> Tensor:
        """Commands (..., m), for motors that are at `outputs`, or else have settled."""
        dead, lead = map(wanted.new_tensor, (self.dead_zone, self.lead))
        if outputs is not None:
            wanted = (wanted - lead * outputs) / (1 - lead)
        return wanted + torch.minimum(torch.maximum(wanted / RAMP, -dead), dead)
