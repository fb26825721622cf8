"""Frames as the bilinear model sees them: standardised features at several scales."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mbrl.core.errors import InputError
from mbrl.vision.features import Features, as_planes

BRIGHTNESS, MOST_GAIN = 0.45, 3.0  # every frame is scaled to this root mean square
LEAST_SPREAD = 0.2  # of the average channel's: one that was quiet so far may not stay so
COLOUR_SPREAD = 0.35  # a log colour ratio of this counts as much as all the features' spread


@dataclass(eq=False)
class Pyramid:
    """Each level is the one before, averaged over 2 × 2 cells.

    Attributes:
        mean, spread: (channels,) of the features, on the frames given to `fit`.
        sizes: (height, width) of each level.
        colour: whether three channels of plain colour follow the features', which have little.
    """

    features: Features
    mean: Tensor
    spread: Tensor
    sizes: list[tuple[int, int]]
    colour: bool = False

    @classmethod
    def fit(
        cls, features: Features, frames: Sequence[np.ndarray], levels: int, colour: bool = False
    ) -> Self:
        """Standardise on frames, each (height, width, 3) uint8."""
        moments = torch.zeros(())
        for frame in frames:
            maps = _extract(features, frame, colour)
            cells = maps.flatten(0, 1).double()
            moments = moments + torch.stack([cells.mean(0), cells.square().mean(0)]) / len(frames)
        spread = (moments[1] - moments[0] ** 2).clamp(min=0).sqrt()
        if not spread.mean() > 1e-6:
            raise InputError("The features of these frames are constant or not finite.")
        height, width = maps.shape[:2]
        sizes = [(height >> n, width >> n) for n in range(levels) if min(height, width) >> n > 1]
        spread = spread.clamp(min=LEAST_SPREAD * spread.mean())
        if colour:
            spread[-3:] = COLOUR_SPREAD / np.sqrt(len(spread) - 3)
        return cls(features, moments[0].float(), spread.float(), sizes, colour)

    def encode(self, frame: np.ndarray) -> Tensor:
        """The finest level (h, w, channels) of a frame (height, width, 3) uint8."""
        return (_extract(self.features, frame, self.colour) - self.mean) / self.spread

    def stack(self, finest: Tensor) -> Tensor:
        """All levels (positions, channels), row by row, from the finest (h, w, channels)."""
        levels = [finest[None].permute(0, 3, 1, 2)]  # in this order torch sees channels_last
        for _ in self.sizes[1:]:
            levels.append(F.avg_pool2d(levels[-1], 2))
        return torch.cat([level[0].permute(1, 2, 0).flatten(0, 1) for level in levels])

    def places(self, width: float) -> np.ndarray:
        """The pixel (x, y) of each finest cell, (h, w, 2), in frames of this width."""
        return self.features.places(self.sizes[0], width)

    @property
    def counts(self) -> list[int]:
        """The number of positions at each level."""
        return [height * width for height, width in self.sizes]

    @functools.cached_property
    def covers(self) -> Tensor:
        """Whether each position of the stack covers each finest cell, (positions, h × w)."""
        return self.stack(torch.eye(self.counts[0]).float().unflatten(0, self.sizes[0])).sign()


def _extract(features: Features, frame: np.ndarray, colour: bool) -> Tensor:
    image = as_planes(frame) / 255
    # Like a camera's automatic exposure, so that a change of light doesn't look like motion.
    gain = (BRIGHTNESS / image.square().mean().sqrt()).clamp(max=MOST_GAIN)
    maps = features(gain * image)
    if colour:
        # Against the frame's mean colour, and mostly hue, so that the light changes it little.
        logs = ((image + 0.02) / (image + 0.02).mean((2, 3), keepdim=True)).log()
        logs = logs - 0.85 * logs.mean(1, keepdim=True)
        lead = round((0.5 - features.origin) * image.shape[2] / maps.shape[2])
        logs = F.pad(logs, [lead, -lead] * 2, "replicate")
        maps = torch.cat([maps, F.adaptive_avg_pool2d(logs, (maps.shape[2], maps.shape[3]))], dim=1)
    return maps[0].permute(1, 2, 0)
