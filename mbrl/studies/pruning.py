"""Stopping a run that lags behind earlier ones, by the median rule.

Golovin et al., "Google Vizier", KDD 2017. The levels to beat travel with the run, so a worker needs
no link to the others.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbrl.core.errors import InputError, NumericalError
from mbrl.studies.milestones import Row, watching
from mbrl.studies.workers import Experiment

FEWEST_RUNS, GRACE = 3, 1 / 3  # to judge by; the share of a run in which it is never stopped


class _Stop(BaseException):
    """No `except Exception` in an experiment may swallow it."""


@dataclass(frozen=True)
class Pruned:
    """`experiment`, ended once its best `sign` × `column` so far is below that test's level.

    The last row of a run that was ended says `pruned`.
    """

    experiment: Experiment
    column: str
    sign: int
    levels: Sequence[float | None]

    def __call__(self, seed: int, /, **setting: Any) -> list[Row]:
        rows: list[Row] = []

        def watch(row: Row) -> None:
            rows.append(row)
            if row.get(self.column) is not None:
                values = curve(rows, self.column, self.sign)
                level = self.levels[len(values) - 1] if len(values) <= len(self.levels) else None
                if level is not None and max(values) < level:
                    raise _Stop

        with suppress(_Stop):
            with watching(watch):
                result = self.experiment(seed, **setting)
            if isinstance(result, Iterator):
                for row in result:
                    watch(row)
                result = rows
            whole = [result] if isinstance(result, Mapping) else list(result)
            if not (values := curve(whole, self.column, self.sign)):
                known = ", ".join(dict.fromkeys(name for row in whole for name in row))
                raise InputError(f"The experiment gives no {self.column!r}. It gives: {known}.")
            if not np.isfinite(values).all():
                raise NumericalError(f"The run's {self.column!r} is NaN or infinite.")
            return whole
        return [*rows[:-1], {**rows[-1], "pruned": True}]


def curve(rows: Iterable[Row], column: str, sign: int = 1) -> list[float]:
    """`sign` times the column, in the rows that have it."""
    return [sign * float(row[column]) for row in rows if row.get(column) is not None]


def levels_of(curves: Sequence[Sequence[float]], seeds: int) -> list[float | None]:
    """What a run must reach by each test but the last, from earlier runs' curves.

    One lagging seed stops a candidate. So with more seeds the level falls below the median, to
    where a middling candidate still has an even chance.
    """
    length = max(map(len, curves), default=0)
    levels: list[float | None] = []
    for test in range(length - 1):
        values = [curve[test] for curve in curves if test < len(curve)]
        judged = len(values) >= FEWEST_RUNS and test + 1 >= GRACE * length
        levels.append(float(np.quantile(values, 1 - 0.5 ** (1 / seeds))) if judged else None)
    return levels
