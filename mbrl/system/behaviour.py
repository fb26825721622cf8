"""A task that lasts a while, and that others may follow."""

from dataclasses import dataclass

from mbrl.core.errors import InputError, as_positive
from mbrl.core.storage import Saveable
from mbrl.system.costs import GoalCost


@dataclass
class Behaviour(Saveable, kind="Behaviour"):
    """A built-in `cost`, and the `seconds` in which its goal is to be reached and held.

    A free body's goal counts from the place and the heading at which the behaviour begins.
    """

    cost: GoalCost
    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.cost, GoalCost):
            raise InputError("A behaviour's cost must be a SaturatingCost or a QuadraticCost.")
        self.seconds = as_positive("A behaviour's seconds", self.seconds)

    @property
    def steps(self) -> int:
        return max(round(self.seconds / self.cost.spec.dt), 1)
