"""Standardising data, so that no regressor depends on its units."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import InputError
from mbrl.core.storage import Saveable


def no_signs() -> Tensor:
    return torch.zeros(0, 0, dtype=torch.float64)


def with_signs(x: Tensor, signs: Tensor) -> Tensor:
    """Inputs (..., i) followed by tanh(`signs` x), for signs (k, i).

    Dry friction jumps where a velocity changes its sign, which no smooth kernel can follow.
    """
    return torch.cat([x, (x @ signs.T).tanh()], dim=-1) if len(signs) else x


@dataclass
class Scaling(Saveable, kind="Scaling"):
    """Each column's mean and standard deviation, (d,). A constant column has the deviation 0.

    The last columns are those that `signs` adds.
    """

    mean: Tensor
    sd: Tensor
    signs: Tensor = field(default_factory=no_signs)

    @classmethod
    def of(cls, data: Tensor, known: np.ndarray | None = None) -> Self:
        """From rows (n, d). `known` (d,) replaces the deviations where it isn't NaN."""
        sd, mean = torch.std_mean(data, dim=0, correction=0)
        varies = sd > 1e-12 * mean.abs()  # any less is rounding error
        if known is not None:
            sd = torch.where(torch.tensor(known).isnan(), sd, torch.tensor(known))
        return cls(mean, sd * varies)

    def adding(self, signs: Tensor) -> Self:
        """With further columns, which need no scaling."""
        ones = self.sd.new_ones(len(signs))
        return type(self)(torch.cat([self.mean, 0 * ones]), torch.cat([self.sd, ones]), signs)

    @cached_property
    @torch.inference_mode(False)  # a later caller may need gradients
    def gain(self) -> Tensor:
        """1 / sd, and 0 for a constant column: the data can't say what a change there does."""
        return torch.where(self.sd > 0, 1 / self.sd, 0)

    def __call__(self, data: Tensor) -> Tensor:
        return (with_signs(data, self.signs) - self.mean) * self.gain


def training_pair(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Inputs (n, i) and targets (n, o), checked, as float64 on the CPU."""
    x, y = (torch.as_tensor(part, dtype=torch.float64).detach().cpu() for part in (x, y))
    if x.ndim != 2 or y.ndim != 2 or not 0 < len(x) == len(y):
        raise InputError(
            f"Fit on inputs (n, i) and targets (n, o), not {tuple(x.shape)} and {tuple(y.shape)}."
        )
    if not (x.isfinite().all() and y.isfinite().all()):
        raise InputError("The data to fit holds a NaN or an infinity. Remove those rows.")
    return x, y
