"""The built-in policy networks: from features (..., f) to pre-tanh actions (..., m)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import scipy.special
import torch
from torch import Tensor, nn

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.rotations import module_of

Reader = Callable[[Tensor], Any]


class GainSchedule(NamedTuple):
    """k linear laws, weighted by how near their centres are. The compiled rollout takes this form.

    pre_tanh(z) = Σ softmaxₖ(−½ |z / lengthscale − centreₖ|²) (offsetₖ + gainₖ z)
    """

    inverse_lengthscale: Any  # (f,), all as tensors or all as arrays
    centres: Any  # (k, f)
    offsets: Any  # (k, m)
    gains: Any  # (k, m, f)

    def __call__(self, features: Any) -> Any:
        xp, centres = module_of(features), self.centres
        nearness = (features * self.inverse_lengthscale) @ centres.T - (centres**2).sum(-1) / 2
        shares = nearness.softmax(-1) if xp is torch else scipy.special.softmax(nearness, -1)
        laws = self.offsets + xp.einsum("kmf,...f->...km", self.gains, features)
        return (shares[..., None] * laws).sum(-2)


class ScheduledNetwork(nn.Module, Saveable, kind="BlendNetwork"):
    """A network that can be written as a `GainSchedule`."""

    def gain_schedule(self, read: Reader = lambda tensor: tensor) -> GainSchedule:
        """From its parameters, each as `read` gives it."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        return self.gain_schedule()(features)

    def on_array(self, features: Array) -> Array:
        """`forward` in NumPy, which for one control step is several times quicker."""
        return self.gain_schedule(lambda tensor: tensor.numpy(force=True))(features)

    def state(self) -> dict[str, Any]:
        return dict(self.state_dict())


class LinearNetwork(ScheduledNetwork, kind="LinearNetwork"):
    """pre_tanh = bias + gain z, for a gain (m, f) and a bias (m,)."""

    def __init__(self, gain: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.gain, self.bias = nn.Parameter(gain), nn.Parameter(bias)

    def gain_schedule(self, read: Reader = lambda tensor: tensor) -> GainSchedule:
        nowhere = read(torch.zeros_like(self.gain[:1]).detach())
        return GainSchedule(nowhere[0], nowhere, read(self.bias)[None], read(self.gain)[None])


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

    def gain_schedule(self, read: Reader = lambda tensor: tensor) -> GainSchedule:
        anchors, gains = read(self.anchors), read(self.gains)
        inverse_lengthscale = module_of(anchors).exp(-read(self.log_width))
        offsets = read(self.drives) - (gains * anchors[:, None]).sum(-1)
        centres = anchors * inverse_lengthscale + read(self.shifts)
        return GainSchedule(inverse_lengthscale, centres, offsets, gains)
