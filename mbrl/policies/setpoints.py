"""Ranges of goals that one policy serves."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array, InputError, as_array, check_names
from mbrl.core.storage import Saveable


@dataclass
class SetPoints(Saveable, kind="SetPoints"):
    """A policy gets each of g goals as a set-point in [−1, 1], and its state relative to it.

    Attributes:
        ranges: (low, high) for each state that has a movable goal.
        shift: (g, size) how far the resting state moves for a set-point of 1.
    """

    ranges: Mapping[str, tuple[float, float]]
    shift: Array

    def __len__(self) -> int:
        return len(self.ranges)

    def normalised(self, goal: Mapping[str, float], present: Array) -> Array:
        """The set-points (g,) for the goals given by name, with the others left as in `present`."""
        if not self.ranges:
            raise InputError("This policy has one fixed goal. Learn it with `goals=` to move that.")
        check_names("the goal", goal, self.ranges)
        values = present.copy()
        for i, (name, (low, high)) in enumerate(self.ranges.items()):
            if name in goal:
                value = as_array(f"The goal of {name!r}", goal[name], ())
                if not low <= value <= high:
                    raise InputError(
                        f"The goal {name} = {value:g} is outside the range that the policy was "
                        f"learned for, ({low:g}, {high:g})."
                    )
                values[i] = (2 * value - low - high) / (high - low)
        return values

    def offsets(self, names: list[str], values: Array) -> Array:
        """How far the goals at `values` (..., g) are from mid-range, for the states `names`."""
        reach = [
            [(high - low) / 2 * (n == own) for n in names]
            for own, (low, high) in self.ranges.items()
        ]
        return values @ np.reshape(reach, (len(self), len(names)))
