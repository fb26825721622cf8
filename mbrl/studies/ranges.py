"""The values that tuning may give a setting."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from mbrl.core.errors import InputError


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, or with `choices` their indices. Such a number is a point."""

    low: float
    high: float
    log: bool = False
    choices: tuple[Any, ...] = ()

    @classmethod
    def read(cls, name: str, given: Any) -> "Range":
        """From (low, high), (low, high, "log") or a list of choices."""
        if isinstance(given, list) and given:
            return cls(0, len(given) - 1, choices=tuple(given))
        match given:
            case (Real() as low, Real() as high, *scale) if scale in ([], ["log"]):
                whole = isinstance(low, Integral) and isinstance(high, Integral)
                number = int if whole else float
                found = cls(number(given[0]), number(given[1]), bool(scale))
            case _:
                raise InputError(
                    f'{name} needs a range, as (low, high) or (low, high, "log"), or a list of '
                    f"choices, not {given!r}."
                )
        if not (0 if found.log else -np.inf) < found.low < found.high < np.inf:
            raise InputError(
                f"The range of {name} must be finite and rise, from above zero if it is "
                f"logarithmic, not {given!r}."
            )
        if whole and found.high - found.low == 1:
            raise InputError(
                f"Whole bounds give whole numbers, so {name} could only be {low} or {high}. Write "
                f"{low}.0 for the numbers between, or list the two as choices."
            )
        return found

    def distribution(self, optuna: Any) -> Any:
        kinds = optuna.distributions
        if self.choices:
            return kinds.CategoricalDistribution(range(len(self.choices)))
        kind = kinds.IntDistribution if isinstance(self.low, int) else kinds.FloatDistribution
        return kind(self.low, self.high, log=self.log)

    def value(self, point: Any) -> Any:
        return self.choices[point] if self.choices else point

    def height(self, point: float) -> float:
        """Where a point lies on the range's axis, from 0 to 1."""
        low, at, high = (np.log if self.log else np.array)([self.low, point, self.high])
        return (at - low) / (high - low)

    def ticks(self) -> dict[float, str]:
        """Labels for the axis, by their points."""
        if self.choices:
            return dict(enumerate(map(as_text, self.choices)))
        locator: Locator = MaxNLocator(5, integer=isinstance(self.low, int))
        if self.log and (ratio := self.high / self.low) >= 10:
            locator = LogLocator(subs=[1] if ratio > 100 else [1, 2, 5], numticks=10)
        points = locator.tick_values(self.low, self.high)
        points = [point for point in points if point > 0 or not self.log]
        return {point: f"{point:g}" for point in points if -0.01 < self.height(point) < 1.01}


def as_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
