"""The geometry of states. Nothing else needs to know which of them are angles."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from mbrl.core.errors import Array

if TYPE_CHECKING:
    from torch import Tensor

TURN = 2 * np.pi
SINE_SD = 0.7  # of a sine or a cosine over a whole turn
Values = TypeVar("Values", Array, "Tensor")


@dataclass(frozen=True)
class StateSpace:
    """A product of lines and circles, whose points are (..., size).

    A change of a point is a vector (..., tangent_size), and `features` embeds the points in
    (..., feature_size) without a seam. Methods take NumPy arrays or torch tensors alike.

    Attributes:
        angles: the places of the coordinates that are angles [rad]. Only compiled and generated
            code, which can't call these methods, should need them.
    """

    size: int
    angles: tuple[int, ...] = ()

    @property
    def tangent_size(self) -> int:
        return self.size

    @property
    def feature_size(self) -> int:
        return self.size + len(self.angles)

    def extended(self, count: int) -> Self:
        """With `count` plain numbers after the state, such as a memory or an action."""
        return type(self)(self.size + count, self.angles)

    def coordinate(self, place: int) -> Self:
        """The space of one coordinate alone, for a column of its values."""
        return type(self)(1, (0,) * (place in self.angles))

    def difference(self, later: Values, earlier: Any) -> Values:
        """The shortest change from `earlier` to `later`."""
        return self.wrap(later - earlier)

    def retract(self, points: Values, change: Any) -> Values:
        """`points`, moved by `change`. Angles continue unwrapped."""
        return points + change

    def wrap(self, change: Values) -> Values:
        """A change without its whole turns."""
        return change - self.select(TURN * (change / TURN).round(), 0.0)

    def nearest(self, points: Values, reference: Any) -> Values:
        """`points`, written in the turn that is nearest to `reference`."""
        return points - self.select(TURN * ((points - reference) / TURN).round(), 0.0)

    def unwrap(self, path: Array) -> Array:
        """A sequence of points (T, size), with the jumps of a whole turn taken out."""
        return self.select(np.unwrap(path, axis=0), path)

    def chord(self, change: Values) -> Values:
        """The straight distance that each coordinate of `change` spans: 2 sin(Δ/2) on a circle."""
        if len(self.angles) in (0, self.size):  # a cost's single columns: spare the selection
            return 2 * _module(change).sin(change / 2) if self.angles else change
        if not isinstance(change, np.ndarray):
            return self.select(2 * (change / 2).sin(), change)
        chords, angles = change.astype(float), list(self.angles)  # MPC's samples: few sines
        chords[..., angles] = 2 * np.sin(chords[..., angles] / 2)
        return chords

    def features(self, points: Values) -> Values:
        """Each angle's sine in its place, and the cosines at the end."""
        xp = _module(points)
        cosines = xp.cos(points[..., list(self.angles)])
        return xp.concatenate([self.select(xp.sin(points), points), cosines], -1)

    def from_features(self, features: Values) -> Values:
        """The inverse of `features`, with the angles wrapped."""
        angles, points = list(self.angles), features[..., : self.size] * 1
        points[..., angles] = _module(points).arctan2(
            features[..., angles], features[..., self.size :]
        )
        return points

    def feature_gains(self, gains: Values, points: Values) -> Values:
        """Slopes (..., k, tangent_size) at `points`, as the least slopes in the features.

        Near an angle a, θ − a ≈ cos a (sin θ − sin a) − sin a (cos θ − cos a).
        """
        xp, at = _module(points), points[..., None, :]
        on_cosines = (-xp.sin(at) * gains)[..., list(self.angles)]
        return xp.concatenate([self.select(xp.cos(at) * gains, gains), on_cosines], -1)

    def feature_scale(self, scale: Any = np.nan) -> Array:
        """The features' natural sizes, from the `scale` of the coordinates that have none."""
        own = self.select(SINE_SD, np.broadcast_to(scale, self.size))
        return np.pad(own, (0, len(self.angles)), constant_values=SINE_SD)

    def select(self, periodic: Any, plain: Any) -> Any:
        """`periodic` for each coordinate (..., size) that comes round again, and else `plain`."""
        for value in (periodic, plain):
            if (xp := _module(value)) is not np:
                return xp.where(xp.as_tensor(self._periodic, device=value.device), periodic, plain)
        return np.where(self._periodic, periodic, plain)

    @cached_property
    def _periodic(self) -> np.ndarray:
        return np.isin(np.arange(self.size), self.angles)


def _module(values: Any) -> Any:
    if not type(values).__module__.startswith("torch"):
        return np
    import torch  # the spec must import quickly

    return torch
