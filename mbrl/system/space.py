"""The geometry of states. Nothing else needs to know which of them are angles or a quaternion."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.system import rotations
from mbrl.system.rotations import Values, like, module_of

TURN = 2 * np.pi
SINE_SD = 0.7  # of a sine or a cosine over a whole turn


@dataclass(frozen=True)
class StateSpace:
    """A product of lines, circles and at most one rotation, whose points are (..., size).

    A change of a point has the same shape. A quaternion's is a chord of the unit sphere, which for
    a small turn is a tangent, half as long as the angle. Its sign is like an angle's whole turns:
    it means nothing. `features` embeds the points in (..., feature_size) without a seam. Methods
    take NumPy arrays or torch tensors alike.

    Attributes:
        angles, attitude: the places of the angles [rad], and of the quaternion, scalar first. Only
            compiled and generated code, which can't call these methods, should need them.
    """

    size: int
    angles: tuple[int, ...] = ()
    attitude: tuple[int, ...] = ()

    @property
    def feature_size(self) -> int:
        return self.size + len(self.angles) + 5 * bool(self.attitude)

    @property
    def zero(self) -> Array:
        """The point of zeros, but for a quaternion that doesn't turn."""
        return 1.0 * _mask(self.size, self.attitude[:1])

    def extended(self, count: int) -> Self:
        """With `count` plain numbers after the state, such as a memory or an action."""
        return type(self)(self.size + count, self.angles, self.attitude)

    def coordinate(self, place: int) -> Self:
        """The space of one line or circle alone, for a column of its values."""
        return type(self)(1, (0,) * (place in self.angles))

    def difference(self, later: Values, earlier: Any) -> Values:
        """The shortest change from `earlier` to `later`."""
        return self.wrap(self.aligned(later, earlier) - earlier)

    def retract(self, points: Values, change: Any) -> Values:
        """`points`, moved by `change`. Angles continue unwrapped."""
        return self.normalised(points + change)

    def wrap(self, change: Values) -> Values:
        """A change without its whole turns."""
        return change - self._turns(change)

    def nearest(self, points: Values, reference: Any) -> Values:
        """`points`, written in the turn and with the sign that is nearest to `reference`."""
        return self.aligned(points, reference) - self._turns(points - reference)

    def aligned(self, points: Values, reference: Any) -> Values:
        """`points`, with the quaternion's sign that is nearest to `reference`."""
        if not self.attitude:
            return points
        products = (points * like(points, reference))[..., list(self.attitude)].sum(-1)
        return self._scaled(points, 1 - 2.0 * (products < 0))

    def normalised(self, points: Values) -> Values:
        """`points`, with a quaternion of unit norm."""
        return self._scaled(points, self._square(points) ** -0.5) if self.attitude else points

    def unwrap(self, path: Array) -> Array:
        """A sequence of points (T, size), without jumps of a whole turn or of a sign."""
        if self.attitude:
            flips = (path[1:] * path[:-1])[:, list(self.attitude)].sum(1) < 0
            path = self._scaled(path, (-1.0) ** np.cumsum(np.append(0, flips))[: len(path)])
        return np.where(_mask(self.size, self.angles), np.unwrap(path, axis=0), path)

    def chord(self, change: Values) -> Values:
        """What a cost measures of a `difference`: 2 sin(Δ/2) on a circle.

        A quaternion's four entries get the length of half the angle between the two attitudes.
        """
        if self.attitude:
            length = self._square(change) ** 0.5
            arc = 2 * module_of(change).arcsin((length / 2).clip(max=0.999))
            change = self._scaled(change, arc / length)
        if len(self.angles) in (0, self.size):  # a cost's single columns: spare the selection
            return 2 * module_of(change).sin(change / 2) if self.angles else change
        if not isinstance(change, np.ndarray):
            return self._where(self.angles, 2 * (change / 2).sin(), change)
        chords, angles = change.astype(float), list(self.angles)  # MPC's samples: few sines
        chords[..., angles] = 2 * np.sin(chords[..., angles] / 2)
        return chords

    def features(self, points: Values) -> Values:
        """Each angle's sine in its place, and the cosines at the end.

        A quaternion gives way to its rotation matrix: four entries in its places, and five last.
        """
        xp = module_of(points)
        cosines = xp.cos(points[..., list(self.angles)])
        parts = [self._where(self.angles, xp.sin(points), points), cosines]
        if self.attitude:
            parts.append(rotations.entries(points[..., list(self.attitude)]))
        return self._arranged(parts)

    def from_features(self, features: Values) -> Values:
        """The inverse of `features` for a space without a quaternion, with the angles wrapped."""
        angles, points = list(self.angles), features[..., : self.size] * 1
        points[..., angles] = module_of(points).arctan2(
            features[..., angles], features[..., self.size :]
        )
        return points

    def feature_gains(self, gains: Values, points: Values) -> Values:
        """Slopes (..., k, size) at `points`, as the least slopes in the features.

        Near an angle a, θ − a ≈ cos a (sin θ − sin a) − sin a (cos θ − cos a). A rotation matrix's
        Jacobian J in its quaternion has JᵀJ = 8 on the tangents, so its inverse is Jᵀ / 8.
        """
        xp, at = module_of(points), points[..., None, :]
        on_cosines = (-xp.sin(at) * gains)[..., list(self.angles)]
        parts = [self._where(self.angles, xp.cos(at) * gains, gains), on_cosines]
        if self.attitude:
            q = rotations.unit(at[..., list(self.attitude)])
            slopes = (like(q, rotations.ENTRIES) * q[..., None, :]).sum(-1)
            slopes = slopes - rotations.entries(q).swapaxes(-1, -2) * q
            parts.append(gains[..., list(self.attitude)] @ slopes.swapaxes(-1, -2) / 4)
        return self._arranged(parts)

    def feature_scale(self, scale: Any = np.nan) -> Array:
        """The features' natural sizes, from the `scale` of the coordinates that have none."""
        own = self.select(SINE_SD, np.broadcast_to(scale, self.size))
        return np.pad(own, (0, self.feature_size - self.size), constant_values=SINE_SD)

    def select(self, periodic: Any, plain: Any) -> Any:
        """`periodic` for each coordinate (..., size) that comes round again, and else `plain`."""
        return self._where(self.angles + self.attitude, periodic, plain)

    def _turns(self, change: Values) -> Any:
        if not self.angles:
            return 0.0
        return self._where(self.angles, TURN * (change / TURN).round(), 0.0)

    def _square(self, values: Values) -> Values:
        return (values[..., list(self.attitude)] ** 2).sum(-1) + rotations.TINY

    def _scaled(self, values: Values, factor: Any) -> Values:
        return self._where(self.attitude, values * factor[..., None], values)

    def _arranged(self, parts: list[Any]) -> Any:
        joined = module_of(parts[0]).concatenate(parts, -1)
        return joined[..., self._order] if self.attitude else joined

    @cached_property
    def _order(self) -> list[int]:
        first = self.size + len(self.angles)
        order = np.r_[:first, first + 4 : first + 9]
        order[list(self.attitude)] = first + np.arange(4)
        return order.tolist()

    def _where(self, places: tuple[int, ...], chosen: Any, other: Any) -> Any:
        mask = _mask(self.size, places)
        for value in (chosen, other):
            if (xp := module_of(value)) is not np:
                return xp.where(xp.as_tensor(mask, device=value.device), chosen, other)
        return np.where(mask, chosen, other)


@cache
def _mask(size: int, places: tuple[int, ...]) -> np.ndarray:
    return np.isin(np.arange(size), places)


ROTATIONS = StateSpace(4, (), (0, 1, 2, 3))
