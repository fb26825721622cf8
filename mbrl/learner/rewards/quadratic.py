"""A weighted sum of squared distances: the form that most hand-written rewards have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.space import StateSpace

NEWTON_STEPS = 8


@dataclass(frozen=True)
class DiagonalQuadratic(Saveable, kind="DiagonalQuadratic"):
    """f(x) = floor + Σ weight · (x − centre)², for gaps that may be `angles`.

    An angle's distance is the shorter arc.
    """

    centre: Array  # (i,)
    weight: Array  # (i,)
    floor: float
    angles: Sequence[int] = ()

    @classmethod
    def fit(cls, x: Array, y: Array, space: StateSpace) -> Self:
        """By least squares on rows (n, i) and values (n,).

        The centre is sought from the lowest row, and from across the circle from the highest.
        """
        lowest = x[y.argmin()]
        starts = lowest, space.select(x[y.argmax()] + np.pi, lowest)
        return min((cls._near(at, x, y, space) for at in starts), key=lambda b: b.error(x, y))

    def error(self, x: Array, y: Array) -> float:
        """The RMS error on rows (n, i) with values (n,)."""
        return float(np.sqrt(np.mean((self(torch.tensor(x)).numpy() - y) ** 2)))

    @classmethod
    def _near(cls, centre: Array, x: Array, y: Array, space: StateSpace) -> Self:
        """Round a given centre the problem is linear, and its solution says where to move that."""
        ones = np.ones((len(y), 1))
        scale = np.maximum(space.difference(x, centre).std(0), 1e-300)
        for _ in range(NEWTON_STEPS):
            gaps = space.difference(x, centre) / scale
            terms = np.linalg.lstsq(np.hstack([gaps**2, gaps, ones]), y)[0]
            curvature, slope = terms[:-1].reshape(2, -1)
            counts = curvature > 1e-6 * y.std()
            shift = np.divide(-slope, 2 * curvature, out=np.zeros_like(slope), where=counts)
            centre = centre + scale * shift
        weight = np.divide(curvature, scale**2, out=np.zeros_like(slope), where=counts)
        floor = np.mean(y - space.difference(x, centre) ** 2 @ weight)
        return cls(centre, weight, float(floor), space.angles)

    def __call__(self, x: Tensor) -> Tensor:
        """(..., i) to (...,)."""
        gaps = StateSpace(len(self.centre), tuple(self.angles)).difference(
            x, x.new_tensor(self.centre)
        )
        return self.floor + gaps.square() @ x.new_tensor(self.weight)
