"""What a regressor is. Each further ability is a small protocol of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from mbrl.models.expansion import Expansion
from mbrl.models.scaling import no_signs


@runtime_checkable
class Regressor(Protocol):
    """A learned map on float64 tensors, differentiable in its inputs, in its data's units."""

    def fit(self, x: Tensor, y: Tensor) -> Self:
        """Learn from inputs (n, i) and targets (n, o)."""

    def predict(self, x: Tensor) -> Tensor:
        """The mean (..., o) at inputs (..., i)."""


@runtime_checkable
class Uncertain(Protocol):
    """A regressor that knows what it doesn't know."""

    @property
    def noise(self) -> Tensor:
        """The variance (o,) of the targets round the true function."""

    def variance(self, x: Tensor) -> Tensor:
        """The variance (..., o) of the function itself at inputs (..., i), without the noise."""


@runtime_checkable
class Drawable(Protocol):
    """A regressor that can sample whole functions from its posterior."""

    def draw(self, count: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """A map from (count, i) to (count, o) in which each row follows a function of its own."""


@runtime_checkable
class Expandable(Protocol):
    """A regressor whose mean is a sum of basis functions, and so can be compiled and exported."""

    def expansion(self) -> Expansion:
        """The same function as `predict`."""


@dataclass(frozen=True)
class InputHints:
    """What an adapter knows about a regressor's inputs that the data can't show.

    Attributes:
        scale: (i,) the range over which an input matters, or NaN to take it from the data.
        doubted: (i,) which inputs may well have no effect at all.
        signs: (k, i) rows r for which tanh(r · x) is worth adding to the inputs.
    """

    scale: np.ndarray
    doubted: np.ndarray
    signs: Tensor = field(default_factory=no_signs)


@runtime_checkable
class Hintable(Protocol):
    """A regressor that can use hints."""

    def hint(self, hints: InputHints) -> None:
        """Keep `hints` for the fits to come."""
