"""What a kernel is: something that is tuned on data, and then gives covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from mbrl.models.scaling import Scaling


class Covariance(Protocol):
    """The tuned kernels of o outputs. Inputs are in the data's units, and targets standardised."""

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        """(o, p, b), between inputs (p, i) and (b, i)."""

    def diagonal(self, x: Tensor) -> Tensor:
        """(o, p), of each input (p, i) with itself."""

    def order(self, x: Tensor) -> np.ndarray:
        """The rows of inputs (n, i), in such an order that the first few cover them all."""

    def joined(self, others: Sequence[Self]) -> Self:
        """With the outputs of `others`, from the same tuning, after its own."""


@runtime_checkable
class Structured(Protocol):
    """A covariance whose form gives a compact mean, and which knows where that form may fail."""

    def expansion(
        self, centres: Tensor, alpha: Tensor, offset: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """x ↦ offset + k(x, centres) α, for centres (b, i), α (o, b) and an offset (o,)."""

    def discrepancy(self, x: Tensor, centres: Tensor) -> Tensor:
        """(p, o): the variance at inputs (p, i) that the form itself may be wrong by."""


@dataclass(frozen=True)
class KernelPrior:
    """One output's hyperparameters.

    Attributes:
        white: the variance of the noise that is independent from row to row.
        sensor: that of the noise that enters one row as +e and the next as −e.
        linear: (i,) the inputs that `covariance` doesn't see, and that act linearly.
    """

    covariance: Covariance
    white: float
    sensor: float
    linear: np.ndarray

    @property
    def noise(self) -> float:
        return self.white + 2 * self.sensor

    def with_noise(self, noise: float) -> Self:
        ratio = noise / self.noise
        return replace(self, white=ratio * self.white, sensor=ratio * self.sensor)

    def with_inputs(self, sources: np.ndarray) -> Self:
        return replace(self, linear=np.append(self.linear, True)[sources])


@runtime_checkable
class Kernel(Protocol):
    """A family of covariances, of which the evidence picks one for each output."""

    def tune(
        self, x: Tensor, y: Tensor, label_variance: Tensor, inputs: Scaling
    ) -> list[KernelPrior]:
        """For inputs (n, i), which `inputs` standardises, and standardised targets (n, o)."""
