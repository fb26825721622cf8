"""Which of a plant's states describe a body that swims, flies or floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from mbrl.core.errors import Array, InputError, check_names
from mbrl.core.storage import Saveable
from mbrl.system import rotations
from mbrl.system.outputs import Output, attitude_angles
from mbrl.system.rotations import Values, like, module_of


@dataclass
class FreeBody(Saveable, kind="FreeBody"):
    """Names among a spec's states. The world's z axis is vertical, up or down.

    Args:
        attitude: the quaternion that turns the body's frame into the world's, scalar first.
        angular_velocity: about the body's x, y and z axes [rad/s].
        position: x, y and z in the world, or the height or depth alone.
        velocity: along x, y and z of the `velocity_frame`. With a height alone, its rate will do.
    """

    attitude: Sequence[str]
    angular_velocity: Sequence[str]
    position: Sequence[str] = ()
    velocity: Sequence[str] = ()
    velocity_frame: Literal["body", "world"] = "body"

    def __post_init__(self) -> None:
        counts = {"attitude": [4], "angular_velocity": [3], "position": [0, 1, 3]}
        for field, allowed in (counts | {"velocity": [0, 1, 3]}).items():
            given = getattr(self, field) or ()
            setattr(self, field, names := (given,) if isinstance(given, str) else tuple(given))
            if len(names) not in allowed:
                wanted = " or ".join(str(count) for count in allowed if count)
                raise InputError(f"A FreeBody's {field} takes {wanted} names, not {list(names)}.")
        check_names("velocity_frame", [self.velocity_frame], ["body", "world"])
        if len(self.velocity) == 1 and (self.velocity_frame == "body" or len(self.position) > 1):
            raise InputError(
                'A single velocity is the vertical one: give velocity_frame="world", and at most '
                "the height as the position."
            )

    @property
    def names(self) -> list[str]:
        return [*self.attitude, *self.angular_velocity, *self.position, *self.velocity]

    def among(self, states: Sequence[str]) -> "Places":
        parts = self.attitude, self.angular_velocity, self.position, self.velocity
        places = ([states.index(name) for name in names] for names in parts)
        return Places(*places, self.velocity_frame == "world")  # type: ignore[call-arg,arg-type]


class Places(NamedTuple):
    """Where a `FreeBody`'s names stand in a state, and the symmetry that follows."""

    attitude: list[int]
    spin: list[int]
    position: list[int]
    velocity: list[int]
    in_world: bool  # whether the velocity is

    def with_velocity(self, n: int) -> "Places":
        """A position that has no velocity gets one in the world's frame, after the n states."""
        if self.velocity:
            return self
        return self._replace(velocity=[*range(n, n + len(self.position))], in_world=True)

    @property
    def horizontal(self) -> list[list[int]]:
        """The pairs (x, y) that turn with the world."""
        vectors = self.position, self.velocity * self.in_world
        return [vector[:2] for vector in vectors if len(vector) == 3]

    def pooled(self, sizes: Array) -> Array:
        """`sizes` (n or more,), made equal where the world's heading or a sign mixes them."""
        sizes = sizes.copy()
        for group in self.attitude, *self.horizontal:
            sizes[group] = np.sqrt(np.square(sizes[group]).mean())
        return sizes

    def frame(self, states: Values) -> Values:
        """The heading and the position (..., 1 + p) of states (..., n)."""
        heading = rotations.heading(states[..., self.attitude])[..., None]
        return module_of(states).concatenate([heading, states[..., self.position]], -1)

    def seen_from(self, frame: Any, states: Values) -> Values:
        """`states` (..., n or more), in a world whose origin and heading are those of `frame`."""
        xp, moved, angle = module_of(states), states * 1, frame[..., :1]
        moved[..., self.position] = states[..., self.position] - frame[..., 1:]
        back = rotations.exp(angle * like(states, np.array([0, 0, -1.0])))
        moved[..., self.attitude] = rotations.product(back, states[..., self.attitude])
        cos, sin = xp.cos(angle), xp.sin(angle)
        for pair in self.horizontal:
            x, y = moved[..., pair[:1]], moved[..., pair[1:]]
            moved[..., pair] = xp.concatenate([cos * x + sin * y, cos * y - sin * x], -1)
        return moved

    def within(self, outer: Values, inner: Values) -> Values:
        """The frame that is `inner` as seen from `outer`."""
        xp = module_of(outer)
        if len(self.position) == 3:
            cos, sin, (angle, x, y, z) = xp.cos(outer[0]), xp.sin(outer[0]), inner
            inner = xp.stack([angle, cos * x - sin * y, sin * x + cos * y, z])
        return outer + inner

    def outputs(self) -> dict[str, Output]:
        return attitude_angles(lambda states: states[..., self.attitude], self.attitude)
