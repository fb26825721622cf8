"""Functions as finite sums of basis functions: the form in which a GP leaves the model layer."""

from dataclasses import dataclass, field, fields
from typing import Self

import torch
from torch import Tensor

from mbrl.core.storage import Saveable
from mbrl.models.scaling import no_signs, with_signs
from mbrl.models.weights import each_times


@dataclass
class Expansion(Saveable, kind="Expansion"):
    """p functions from i inputs to o outputs. With d = x − origin and z = d / lengthscale:

        f(x) = offset + slope · d + Σ a exp(−½ |z − centre|²) + Σ b cos(frequency · z + phase)

    The functions share their bases and differ in their RBF weights a and Fourier weights b. A GP's
    mean is one function without Fourier features; draws from its posterior are many. The last k
    entries of x are not given, but computed from the others by `with_signs`.
    """

    origin: Tensor  # (i,)
    inverse_lengthscale: Tensor  # (o, i): 0 for an input that is ignored
    centres: Tensor  # (o, r, i)
    frequencies: Tensor  # (o, w, i)
    phases: Tensor  # (o, w)
    offset: Tensor  # (o,)
    slopes: Tensor  # (p, o, i)
    rbf_weights: Tensor  # (p, o, r)
    fourier_weights: Tensor  # (p, o, w)
    signs: Tensor = field(default_factory=no_signs)  # (k, i − k)

    def __call__(self, x: Tensor) -> Tensor:
        """(..., p, i) to (..., p, o). A single function takes any batch."""
        rows = x.reshape(-1, x.shape[-1]) if len(self.slopes) == 1 else x
        d = (with_signs(rows, self.signs) - self.origin).unsqueeze(-2)
        z = d * self.inverse_lengthscale
        value = self.offset + (self.slopes * d).sum(-1)
        value = value + (self.rbf_weights * rbf_values(z, self.centres)).sum(-1)
        if self.phases.numel():
            angles = each_times(self.frequencies, z) + self.phases
            value = value + (self.fourier_weights * angles.cos()).sum(-1)
        return value.reshape(*x.shape[:-1], len(self.offset))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(getattr(self, part.name).to(device) for part in fields(self)))


def rbf_values(z: Tensor, centres: Tensor) -> Tensor:
    """exp(−½ |z − centre|²) for points (..., o, i) and centres (o, b, i): (..., o, b)."""
    overlap = each_times(centres, z)
    return torch.exp(overlap - (z.square().sum(-1, keepdim=True) + centres.square().sum(-1)) / 2)
