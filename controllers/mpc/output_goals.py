"""Goals on functions of the state, such as a link's position, as Gauss-Newton residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from controllers.mpc.caching import LastResult
from mbrl.core.errors import Array
from mbrl.system.costs import GoalCost
from mbrl.system.outputs import Output
from mbrl.system.rotations import TINY

SINGULAR = 1e-5  # of the largest curvature: it damps the pseudo-inverse


@dataclass(frozen=True)
class OutputGoal:
    """Its residuals' squares add up to the cost's weighted squared distance.

    Attributes:
        goals: (T + 2, size), for T stages, with one before and one after those.
    """

    name: str
    output: Output
    weight: float
    goals: Array
    _values: LastResult = field(default_factory=LastResult)
    _slopes: LastResult = field(default_factory=LastResult)

    @classmethod
    def all_of(
        cls, cost: GoalCost, reference: Mapping[str, Array], times: np.ndarray
    ) -> list[Self]:
        """Those that `cost` weighs, at these steps (T + 2,) of any `reference`."""
        found = []
        for name, output in cost.outputs.items():
            series = (
                reference[name] if name in reference else cost.goal.get(name, output.space.zero)
            )
            goals = np.reshape(series, (-1, output.space.size)).take(times, 0, mode="clip")
            found.append(cls(name, output, cost.weights[name], goals))
        return [goal for goal in found if goal.weight]

    def residuals(self, paths: Array) -> Array:
        """(..., T, size) along `paths` (..., T, w)."""
        return self._values.of(lambda paths: self._from(self.output.function(paths)), paths)

    def linearise(self, path: Array) -> tuple[Array, Array]:
        """The residuals (T, size), and their Jacobians (T, size, w)."""
        return self._slopes.of(self._linearise, path)[:2]

    def drift(self, path: Array) -> Array:
        """(T, size): how the goals' own motion changes the residuals in a stage."""
        if not (self.goals != self.goals[0]).any():
            return np.zeros_like(self.goals[2:])
        values = self._slopes.of(self._linearise, path)[2]
        return (self._from(values, 2) - self._from(values, 0)) / 2

    def _linearise(self, path: Array) -> tuple[Array, Array, Array]:
        around = self.output.around(path)
        residuals = self._from(around, near=around[0])
        self._values.keep(residuals[0], path)
        return residuals[0], self.output.slopes(residuals, path.shape[1]), around[0]

    def _from(self, values: Array, first: int = 1, near: Array | None = None) -> Array:
        """The goals are written in the turn, or with the sign, that is nearest to `near`."""
        space, goals = self.output.space, self.goals[first : first + len(self.goals) - 2]
        near = values if near is None else near
        if space.attitude:  # as `chord` and `nearest` would have it, several times sooner
            errors = values - np.copysign(1, np.vecdot(near, goals))[..., None] * goals
            length = np.sqrt(np.vecdot(errors, errors) + TINY)
            return errors * (4 * self.weight**0.5 * np.arcsin(length / 2) / length)[..., None]
        if space.angles:
            return self.weight**0.5 * space.chord(values - space.nearest(goals, near))
        return self.weight**0.5 * (values - goals)


def curvature(goals: Sequence[OutputGoal], path: Array) -> Array:
    """(w,): the weights on single states that the `goals` amount to, on average along `path`."""
    slopes = (goal.linearise(path)[1] for goal in goals)
    return sum((np.square(part).sum(1).mean(0) for part in slopes), np.zeros(path.shape[1]))


def following(goals: Sequence[OutputGoal], path: Array, places: list[int], scale: Array) -> Array:
    """(T, places): the least change of those states in a stage that keeps up with the goals."""
    slopes = np.concatenate([goal.linearise(path)[1][..., places] for goal in goals], 1) * scale
    drift = np.concatenate([goal.drift(path) for goal in goals], 1)
    gram = slopes.mT @ slopes
    gram += (SINGULAR * gram.max() + 1e-300) * np.eye(len(places))
    return -np.linalg.solve(gram, slopes.mT @ drift[..., None])[..., 0] * scale
