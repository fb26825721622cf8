"""How actions change a camera's feature maps: bilinear filters, learned at several scales."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, as_count
from mbrl.models.base import Regressor
from mbrl.models.regressors.bilinear import Bilinear, as_rows
from mbrl.system.actuators import Actuators
from mbrl.vision.dynamics.base import CameraDynamics, usable_steps
from mbrl.vision.dynamics.latency import delayed, response_of_frames
from mbrl.vision.features import Features
from mbrl.vision.pyramid import Pyramid

BATCH = 32  # transitions held as features at one time


class FeatureRegressor(Regressor, Protocol):
    """A regressor that learns from a stream, since features are too large to keep, and that is
    affine in the action, so that a servo's step is a least-squares problem."""

    def accumulate(self, x: Tensor, y: Tensor) -> None:
        """Add rows, as `fit` takes them, to the sufficient statistics."""

    def solve(self) -> Self:
        """Fit to all that has been accumulated."""

    def forget(self) -> None:
        """Drop the statistics, and keep the fit."""

    def linearize(self, maps: Tensor, at: Tensor) -> Tensor:
        """J and then d (positions, m + 1, channels) of the change J u + d, `at` these positions."""


class FeatureDynamics(CameraDynamics, kind="FeatureDynamics"):
    """How each action changes the features. `kernel` and `shared` are those of `Bilinear`.

    The first `update` fixes the `response`.
    """

    regressor: FeatureRegressor

    def __init__(
        self,
        actuators: Actuators,
        features: Features,
        levels: int = 3,
        kernel: int = 3,
        shared: bool = True,
    ) -> None:
        super().__init__(actuators, features)
        self.levels, self.shared = as_count("levels", levels), shared
        self.kernel = Bilinear([(1, 1)], 1, 1, kernel).kernel  # refused now, not after exploring

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin._pyramid, twin.regressor = self.pyramid, copy.copy(self.regressor)
        twin.regressor.forget()
        return twin

    def state(self) -> dict[str, Any]:
        state = self._state("levels", "kernel", "shared")
        return state | {"regressor": self._pyramid and self.regressor}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        dynamics = super().restore(state)
        dynamics.regressor = state["regressor"]
        return dynamics

    def _standardise(self, frames: Sequence[np.ndarray]) -> Pyramid:
        return Pyramid.fit(self.features, frames, self.levels)

    def _learn(self, pyramid: Pyramid, clips: list[list[np.ndarray]], efforts: list[Array]) -> None:
        if self._pyramid is None:
            shape = pyramid.sizes, len(pyramid.mean), len(self.actuators)
            self.regressor = Bilinear(*shape, self.kernel, self.shared)
            self.response = response_of_frames(clips, efforts)
        for clip, sent in zip(clips, efforts, strict=True):
            usable, late = usable_steps(clip), delayed(sent, self.response)
            for start in range(0, len(late), BATCH):
                maps = _encode(pyramid, clip[start : start + BATCH + 1])
                if len(keep := np.flatnonzero(usable[start : start + BATCH])):
                    x = as_rows(maps[keep], late[start + keep])
                    self.regressor.accumulate(x, maps.diff(dim=0)[keep].flatten(1))
        self.regressor.solve()


def _encode(pyramid: Pyramid, frames: Sequence[np.ndarray]) -> Tensor:
    return torch.stack([pyramid.stack(pyramid.encode(frame)) for frame in frames])
