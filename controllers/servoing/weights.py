"""What the servo cares about: the parameters of its Q-function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mbrl.core.errors import Array, InputError, as_array
from mbrl.core.storage import Saveable
from mbrl.vision.pyramid import Pyramid

Box = Sequence[float] | Array
"""(left, top, right, bottom), as shares of the goal image's width and height."""

NARROWEST = 0.7  # the least standard deviation of a window [cells]
LOCKED = 30.0  # a penalty that all but stops an action


@dataclass(frozen=True, eq=False)
class Weights(Saveable, kind="Weights"):
    """All are zero or more.

    Attributes:
        channels: (levels, channels).
        cells: (h, w) over the finest level, with sum 1. A coarser cell gets the sum of its parts.
        penalties: (m,) on the squared efforts.
        lead: the share of its recent efforts that the servo repeats, for a law that knows no
            velocity.
    """

    channels: Array
    cells: Array
    penalties: Array
    lead: float = 0.0

    @classmethod
    def uniform(cls, pyramid: Pyramid, penalties: Array, box: Box | None = None) -> Self:
        channels = np.ones((len(pyramid.sizes), len(pyramid.mean)))
        return cls(channels, window(pyramid, box), penalties)

    @property
    def everywhere(self) -> bool:
        """Whether the whole view counts alike."""
        return not np.ptp(self.cells)

    def picture(self, size: Sequence[int], origin: float) -> np.ndarray:
        """The cells' weights over an image of this (width, height), with a peak of about 1."""
        height, width = self.cells.shape
        padded = np.pad(self.cells / self.cells.max(), 1, "edge").astype(np.float32)
        box = 1.5 - origin, 1.5 - origin, 1.5 - origin + width, 1.5 - origin + height
        light = Image.fromarray(padded).resize((size[0], size[1]), Image.Resampling.BILINEAR, box)
        return np.asarray(light)

    def stacked(self, pyramid: Pyramid) -> Tensor:
        """The weight of each feature in the pyramid's stack, (positions, channels)."""
        positions = pyramid.covers @ torch.tensor(self.cells).float().flatten()
        return positions[:, None] * torch.tensor(self.channels.repeat(pyramid.counts, 0)).float()


def as_box(box: Box) -> Array:
    checked = as_array("box", box, (4,))
    middle = (checked[:2] + checked[2:]) / 2
    if (checked[:2] >= checked[2:]).any() or (abs(middle - 0.5) > 0.5).any() or checked.max() > 2:
        raise InputError(
            f"box must be (left, top, right, bottom) as shares of the image, from 0 to 1, not "
            f"{checked.tolist()}. Divide pixels by the image's width and height."
        )
    return checked


def window(pyramid: Pyramid, box: Box | None) -> Array:
    """Weights (h, w) with sum 1: a Gaussian that fills `box`, or without one all the same."""
    height, width = pyramid.sizes[0]
    if box is None:
        return np.full((height, width), 1 / (height * width))

    def gaussian(cells: int, start: float, end: float) -> Array:
        offsets = np.arange(cells) + pyramid.features.origin - cells * (start + end) / 2
        return np.exp(-0.5 * (offsets / max(cells * (end - start) / 3, NARROWEST)) ** 2)

    left, top, right, bottom = box
    weights = np.outer(gaussian(height, top, bottom), gaussian(width, left, right))
    weights[weights < 1e-3 * weights.max()] = 0
    return weights / weights.sum()
