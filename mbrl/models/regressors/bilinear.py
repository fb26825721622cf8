"""How an action changes feature maps (Lee, Levine and Abbeel, ICLR 2017).

For each channel c of each map y, with ∗ a filter that has its own weights at each position:

    Δy_c = Σⱼ uⱼ (Wⱼ ∗ y_c + Bⱼ) + (W₀ ∗ y_c + B₀) = J_c u + d_c

That is linear in W and B, so the fit is one small ridge regression for each position.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import InputError, NotReadyError, as_count, as_positive
from mbrl.core.storage import Saveable
from mbrl.models.scaling import training_pair

WORKSPACE = 4_000_000  # numbers in one temporary array, which sets the size of a batch
EVERYWHERE = slice(None)
MOST_BYTES = 8e9  # for the normal equations


class Bilinear(Saveable, kind="Bilinear"):
    """A regressor from (maps, action) to the maps' change, which can learn from a stream.

    The positions of all maps are stacked, row by row, into one array (positions, channels). A
    row of inputs is that array flattened, and then the action. Data isn't kept: `accumulate` adds
    it to the normal equations, whose size is fixed.

    Args:
        sizes: (height, width) of each map, such as the levels of a pyramid.
        kernel: the side of the filters; odd. Beyond an edge, a map continues as it ends.
        shared: one set of filters for all channels, or as published a set for each. Sharing
            needs far less data and memory, since all channels move alike.
        ridge: the penalty on each weight, as a share of the mean square of what it multiplies.
    """

    def __init__(
        self,
        sizes: Sequence[Sequence[int]],
        channels: int,
        actions: int,
        kernel: int = 3,
        shared: bool = True,
        ridge: float = 1e-4,
    ) -> None:
        if as_count("kernel", kernel) % 2 == 0:
            raise InputError(f"kernel must be odd, not {kernel}.")
        self.sizes = [(as_count("A height", h), as_count("A width", w)) for h, w in sizes]
        self.channels, self.actions = as_count("channels", channels), as_count("actions", actions)
        self.kernel, self.shared, self.ridge = kernel, shared, as_positive("ridge", ridge)
        self.neighbours = _neighbours(self.sizes, kernel)
        self.weights: Tensor | None = None  # (positions, groups, actions + 1, taps + 1)
        self._sums: list[Tensor] = []

    def fit(self, x: Tensor, y: Tensor) -> Self:
        x, y = training_pair(x, y)
        self.forget()
        self.accumulate(x, y)
        return self.solve()

    def predict(self, x: Tensor) -> Tensor:
        maps, actions = self._split(x)
        return (self.linearize(maps) * _with_one(actions)[..., None, :, None]).sum(-2).flatten(-2)

    def linearize(self, maps: Tensor, at: Tensor | slice = EVERYWHERE) -> Tensor:
        """J and then d (..., positions, m + 1, channels), at maps (..., positions, channels).

        `at` picks the positions of the result.
        """
        if self.weights is None:
            raise NotReadyError("The bilinear model has not been fitted yet.")
        weights, patches = self.weights[at].to(maps.dtype), self._patches(maps, at)
        if self.shared:
            return (weights[:, 0, :, :-1] @ patches).add_(weights[:, 0, :, -1:])
        return torch.einsum("pcjt,...ptc->...pjc", weights, _with_one(patches, -2))

    def accumulate(self, x: Tensor, y: Tensor) -> None:
        """Add rows, as `fit` takes them, to the normal equations."""
        maps, actions = self._split(x)
        if y.shape[1] != maps[0].numel():
            raise InputError(f"A target must hold {maps[0].numel()} changes, not {y.shape[1]}.")
        positions, taps = len(self.neighbours), self.kernel**2 + 1
        groups = 1 if self.shared else self.channels
        row, column = torch.triu_indices(self.actions + 1, self.actions + 1)
        upper = np.ravel_multi_index(np.triu_indices(taps), (taps, taps))
        self._sums = self._sums or self._empty_sums(positions * groups, len(row), len(upper), taps)
        batch = max(1, WORKSPACE // (positions * taps * max(self.channels, groups * taps)))
        for before, u, change in zip(
            *(part.split(batch) for part in (maps, actions, y.reshape(maps.shape))), strict=True
        ):
            # A row of the design is u ⊗ patch, so its outer product is uuᵀ ⊗ patch patchᵀ.
            u = _with_one(u).double()
            patches = (
                _with_one(self._patches(before), -2).unflatten(-1, (groups, -1)).transpose(2, 3)
            )
            squares = (patches @ patches.mT).flatten(-2)[..., upper]
            products = patches @ change.unflatten(-1, (groups, -1, 1))
            self._sums[0].addmm_((u[:, row] * u[:, column]).T, squares.flatten(1).double())
            self._sums[1].addmm_(u.T, products.flatten(1).double())

    def solve(self) -> Self:
        """Fit the weights to all that has been accumulated."""
        if not self._sums:
            raise NotReadyError("The bilinear model has no data yet.")
        inputs, taps = self.actions + 1, self.kernel**2 + 1
        squares = self._sums[0].unflatten(1, (-1, taps * (taps + 1) // 2)).transpose(0, 1)
        products = self._sums[1].unflatten(1, (-1, taps)).transpose(0, 1).flatten(1)
        pair, tap = _unpacking(inputs)[:, None, :, None], _unpacking(taps)[None, :, None, :]
        batch = max(1, WORKSPACE // (inputs * taps) ** 2)
        solutions = []
        for packed, right in zip(squares.split(batch), products.split(batch), strict=True):
            gram = packed[:, pair, tap].reshape(len(packed), inputs * taps, -1)
            diagonal = gram.diagonal(dim1=1, dim2=2)
            diagonal += torch.where(diagonal > 0, self.ridge * diagonal, 1.0)
            solutions.append(torch.linalg.solve(gram, right))
        self.weights = torch.cat(solutions).reshape(len(self.neighbours), -1, inputs, taps)
        return self

    def forget(self) -> None:
        """Drop the normal equations, and keep the weights."""
        self._sums = []

    def state(self) -> dict[str, Any]:
        names = "sizes", "channels", "actions", "kernel", "shared", "ridge"
        settings = {name: getattr(self, name) for name in names}
        return {"settings": settings, "weights": self.weights, "sums": self._sums}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["settings"])
        model.weights, model._sums = state["weights"], state["sums"]
        return model

    def _patches(self, maps: Tensor, at: Tensor | slice = EVERYWHERE) -> Tensor:
        """What each filter reads, (..., positions, taps, channels)."""
        neighbours = self.neighbours[at]
        return maps.index_select(-2, neighbours.flatten()).unflatten(-2, neighbours.shape)

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shape = len(self.neighbours), self.channels
        if x.shape[-1] != shape[0] * shape[1] + self.actions:
            raise InputError(
                f"An input must hold {shape[0]} positions × {shape[1]} channels and then "
                f"{self.actions} actions, not {x.shape[-1]} numbers."
            )
        return x[..., : -self.actions].unflatten(-1, shape), x[..., -self.actions :]

    def _empty_sums(self, problems: int, pairs: int, tap_pairs: int, taps: int) -> list[Tensor]:
        if (needed := 8 * problems * pairs * tap_pairs) > MOST_BYTES:
            raise InputError(
                f"The normal equations would take {needed / 1e9:.0f} GB. Share the filters "
                "between channels, or use a smaller kernel or fewer channels."
            )
        shapes = (pairs, problems * tap_pairs), (self.actions + 1, problems * taps)
        return [torch.zeros(shape, dtype=torch.float64) for shape in shapes]


def as_rows(maps: Tensor, actions: np.ndarray) -> Tensor:
    """Inputs (..., positions × channels + m), from maps and actions (..., m)."""
    return torch.cat([maps.flatten(-2), maps.new_tensor(actions)], -1)


def _with_one(x: Tensor, axis: int = -1) -> Tensor:
    return torch.cat([x, torch.ones_like(x.narrow(axis, 0, 1))], axis)


def _neighbours(sizes: Sequence[tuple[int, int]], kernel: int) -> Tensor:
    """For each stacked position, the positions that its filter reads, (positions, kernel²)."""
    tables: list[np.ndarray] = []
    for height, width in sizes:
        numbers = sum(map(len, tables)) + np.arange(height * width).reshape(height, width)
        padded = np.pad(numbers, kernel // 2, mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel))
        tables.append(windows.reshape(-1, kernel**2))
    return torch.tensor(np.concatenate(tables))


def _unpacking(size: int) -> Tensor:
    """Where each entry of a symmetric matrix stands in its packed upper triangle."""
    table = np.zeros((size, size), dtype=np.int64)
    table[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return torch.tensor(np.maximum(table, table.T))
