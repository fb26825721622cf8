"""The original PILCO's controller, whose moments are known in closed form."""

from typing import Any

import torch
from torch import Tensor, nn

from mbrl.core.storage import Saveable


class ClassicNetwork(nn.Module, Saveable, kind="ClassicNetwork"):
    """pre_tanh = bias + gain z + Σₖ weightₖ exp(−½ |(z − centreₖ) / width|²).

    A policy with this network squashes by `sine_squash`, in place of tanh.
    """

    def __init__(
        self, centres: Tensor, log_width: Tensor, weights: Tensor, gain: Tensor, bias: Tensor
    ) -> None:
        super().__init__()
        self.centres = nn.Parameter(centres)  # (k, f)
        self.log_width = nn.Parameter(log_width)  # (f,)
        self.weights = nn.Parameter(weights)  # (m, k)
        self.gain = nn.Parameter(gain)  # (m, f)
        self.bias = nn.Parameter(bias)  # (m,)

    def forward(self, features: Tensor) -> Tensor:
        gaps = (features.unsqueeze(-2) - self.centres) * torch.exp(-self.log_width)
        rbf_values = torch.exp(-gaps.square().sum(-1) / 2)
        return self.bias + features @ self.gain.T + rbf_values @ self.weights.T

    def rbf_parts(self) -> tuple[Tensor, ...]:
        """The same function, as the arguments of an `RBFFunction`."""
        inverse_lengthscale = torch.exp(-self.log_width).expand_as(self.gain)
        centres = self.centres * inverse_lengthscale[:, None]
        return (
            torch.zeros_like(self.log_width),
            inverse_lengthscale,
            centres,
            self.bias,
            self.gain,
            self.weights,
        )

    def state(self) -> dict[str, Any]:
        return dict(self.state_dict())


def sine_squash(pre_tanh: Tensor) -> Tensor:
    """(9 sin d + sin 3d) / 8, which lies in [−1, 1] and is flat at both ends."""
    return (9 * pre_tanh.sin() + torch.sin(3 * pre_tanh)) / 8
