"""What every minimiser takes and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import numpy as np
import torch

from mbrl.core.errors import Array

Bounds = tuple[Array, Array]
Differentiable = Callable[[Array], tuple[float, Array]]
"""A point (d,) to its value and gradient (d,)."""

Objective = TypeVar("Objective", contravariant=True)


@dataclass(frozen=True)
class Result:
    """A point inside the bounds, its value, and why the search ended there."""

    x: Array
    value: float
    status: Literal["converged", "budget", "failed"]
    iterations: int
    message: str = ""

    @property
    def ok(self) -> bool:
        return self.status != "failed"


class Optimizer(Protocol[Objective]):
    """Minimisers differ in the form of objective that they need, and in nothing else."""

    def minimize(self, objective: Objective, start: Array, bounds: Bounds | None = None) -> Result:
        """The lowest point found from `start` (d,). A non-finite value never counts as low."""


class TorchObjective:
    """A loss that depends on torch parameters, as a `Differentiable` of one flat vector."""

    def __init__(
        self, loss: Callable[[], torch.Tensor], parameters: Sequence[torch.Tensor]
    ) -> None:
        self.loss, self.parameters = loss, list(parameters)

    def get(self) -> Array:
        return _flatten(self.parameters)

    def set(self, x: Array) -> None:
        pieces = torch.tensor(x).split([p.numel() for p in self.parameters])
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.data.copy_(piece.view_as(parameter))

    def __call__(self, x: Array) -> tuple[float, Array]:
        self.set(x)
        with torch.enable_grad():
            loss = self.loss()
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return loss.item(), _flatten(gradients)

    def minimize(
        self, optimizer: Optimizer[Differentiable], bounds: Bounds | None = None
    ) -> Result:
        """Minimise from the parameters' present values, and leave the result in them."""
        result = optimizer.minimize(self, self.get(), bounds)
        self.set(result.x)
        return result


def _flatten(tensors: Sequence[torch.Tensor]) -> Array:
    return np.concatenate([t.numpy(force=True).ravel() for t in tensors], dtype=np.float64)
