"""An ensemble's weights, and the functions in which they leave the model layer."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from mbrl.core.storage import Saveable
from mbrl.models.scaling import Scaling

LEAST_LOG_VARIANCE = -12.0  # of standardised targets


@dataclass
class EnsembleFit(Saveable, kind="EnsembleFit"):
    """k networks with SiLU units, side by side in each tensor."""

    inputs: Scaling
    targets: Scaling
    weights: list[Tensor]  # (k, in, out) for each layer, and last the linear shortcut's
    biases: list[Tensor]  # (k, 1, out) for each layer
    noise: Tensor  # (o,)

    def heads(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean and log variance (k, n, o) at its standardised inputs (k, n, i)."""
        *layers, shortcut = (weight.to(z) for weight in self.weights)
        hidden = z
        for depth, (weight, bias) in enumerate(zip(layers, self.biases, strict=True)):
            hidden = torch.baddbmm(
                bias.to(z), torch.nn.functional.silu(hidden) if depth else z, weight
            )
        mean, raw = hidden.chunk(2, dim=-1)
        return mean + z @ shortcut, LEAST_LOG_VARIANCE + torch.nn.functional.softplus(
            raw - LEAST_LOG_VARIANCE
        )

    def means(self, x: Tensor) -> Tensor:
        """Each member's prediction (k, ..., o) at inputs (..., i), in the data's units."""
        z = (x - self.inputs.mean.to(x)) * self.inputs.gain.to(x)
        means = self.heads(z.reshape(1, -1, z.shape[-1]).expand(len(self.weights[0]), -1, -1))[0]
        means = means * self.targets.sd.to(x) + self.targets.mean.to(x)
        return means.reshape(len(means), *x.shape[:-1], len(self.noise))

    def rescaled(self, inputs: Scaling, targets: Scaling) -> Self:
        """The same means, from weights that expect data to be standardised in another way."""
        first, *hidden, last, shortcut = self.weights
        entry, *inner, exit_ = self.biases
        stretch, shift = (inputs.sd * self.inputs.gain)[:, None], self.inputs(inputs.mean)[None]
        gain, offset = self.targets.sd * targets.gain, targets(self.targets.mean)
        offset = offset + gain * (shift @ shortcut)
        gains = torch.cat([gain, torch.ones_like(gain)])  # the variances' heads stay as they are
        offsets = torch.cat([offset, torch.zeros_like(offset)], dim=-1)
        weights = [stretch * first, *hidden, last * gains, stretch * shortcut * gain]
        biases = [entry + shift @ first, *inner, exit_ * gains + offsets]
        return replace(self, inputs=inputs, targets=targets, weights=weights, biases=biases)


@dataclass
class Networks:
    """p functions, each a weighted sum of an ensemble's members.

    The mean is one function with equal `shares` (p, k). A draw has one member for each function.
    """

    fit: EnsembleFit
    shares: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """(..., p, i) to (..., p, o). A single function takes any batch."""
        shares = self.shares.to(x)[0] if len(self.shares) == 1 else self.shares.to(x)
        return (self.fit.means(x).movedim(0, -1) * shares[..., None, :]).sum(-1)

    def members(self) -> list[Self]:
        """Each member as a single function."""
        alone = torch.eye(self.shares.shape[1], dtype=torch.float64)
        return [replace(self, shares=shares[None]) for shares in alone]
