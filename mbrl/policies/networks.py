"""The built-in policy networks: from features (..., f) to pre-tanh actions (..., m)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mbrl.core.storage import Saveable


class GainSchedule(NamedTuple):
    """k linear laws, weighted by how near their centres are. The compiled rollout takes this form.

    pre_tanh(z) = Σ softmaxₖ(−½ |z / lengthscale − centreₖ|²) (offsetₖ + gainₖ z)
    """

    inverse_lengthscale: Tensor  # (f,)
    centres: Tensor  # (k, f)
    offsets: Tensor  # (k, m)
    gains: Tensor  # (k, m, f)


class ScheduledNetwork(nn.Module, Saveable, kind="BlendNetwork"):
    """A network that can be written as a `GainSchedule`."""

    def gain_schedule(self) -> GainSchedule:
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        inverse_lengthscale, centres, offsets, gains = self.gain_schedule()
        nearness = (features * inverse_lengthscale) @ centres.T - centres.square().sum(-1) / 2
        laws = offsets + torch.einsum("kmf,...f->...km", gains, features)
        return (nearness.softmax(-1).unsqueeze(-1) * laws).sum(-2)

    def state(self) -> dict[str, Any]:
        return dict(self.state_dict())


class LinearNetwork(ScheduledNetwork, kind="LinearNetwork"):
    """pre_tanh = bias + gain z, for a gain (m, f) and a bias (m,)."""

    def __init__(self, gain: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.gain, self.bias = nn.Parameter(gain), nn.Parameter(bias)

    def gain_schedule(self) -> GainSchedule:
        nowhere = torch.zeros_like(self.gain[:1]).detach()
        return GainSchedule(nowhere[0], nowhere, self.bias[None], self.gain[None])


class RBFNetwork(ScheduledNetwork, kind="RBFNetwork"):
    """Normalised radial basis functions, each with a linear law of its own.

    Law k gives `drives[k]` at `anchors[k]` and has the slope `gains[k]`, so a planned path with
    its feedback gains is such a network as it stands. The law holds round its centre, which starts
    at the anchor and moves by `shifts[k]`, in units of the width.
    """

    anchors: Tensor

    def __init__(
        self,
        anchors: Tensor,
        drives: Tensor,
        gains: Tensor,
        log_width: Tensor,
        shifts: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("anchors", anchors)  # (k, f)
        self.drives = nn.Parameter(drives)  # (k, m)
        self.gains = nn.Parameter(gains)  # (k, m, f)
        self.log_width = nn.Parameter(log_width)  # (f,)
        self.shifts = nn.Parameter(torch.zeros_like(anchors) if shifts is None else shifts)

    def gain_schedule(self) -> GainSchedule:
        inverse_lengthscale = torch.exp(-self.log_width)
        offsets = self.drives - (self.gains * self.anchors[:, None]).sum(-1)
        return GainSchedule(
            inverse_lengthscale,
            self.anchors * inverse_lengthscale + self.shifts,
            offsets,
            self.gains,
        )
