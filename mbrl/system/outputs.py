"""Functions of the state that costs and limits may name as they name a state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mbrl.core.errors import Array
from mbrl.system import rotations
from mbrl.system.space import StateSpace

NUDGE = 1e-7  # [rad] or [m], of a finite difference


class Output(NamedTuple):
    """`function` takes states (..., n) to points (..., size) of `space`, in NumPy or torch.

    It depends on the states at `places` alone.
    """

    function: Callable[[Any], Any]
    space: StateSpace
    places: Sequence[int]

    def around(self, states: Array) -> Array:
        """(1 + places, T, size): at `states` (T, n or more), and with each place nudged in turn."""
        nudged = states[None].repeat(1 + len(self.places), 0)
        nudged[range(1, len(nudged)), :, self.places] += NUDGE
        values = self.function(nudged)
        return self.space.nearest(values, values[0]) if self.space.angles else values

    def slopes(self, around: Array, width: int) -> Array:
        """The Jacobians (T, k, width), from any function (1 + places, T, k) of `around`."""
        slopes = np.zeros((*around.shape[1:], width))
        slopes[..., self.places] = (around[1:] - around[0]).transpose(1, 2, 0) / NUDGE
        return slopes


def attitude_angles(attitude: Callable[[Any], Any], places: Sequence[int]) -> dict[str, Output]:
    """The tilt and Euler's angles of a quaternion, which `attitude` finds in the states."""

    def of_states(angle: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda states: angle(attitude(states))[..., None]

    return {
        name: Output(of_states(getattr(rotations, name)), StateSpace(1, (0,) * circle), places)
        for name, circle in {"tilt": 0, "roll": 1, "pitch": 0, "heading": 1}.items()
    }
