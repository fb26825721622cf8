"""Signals, and the tables of rows that they were taken from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.logs.sheet import Sheet


@dataclass(eq=False)
class Table:
    """A sheet's rows on one clock.

    Attributes:
        lines: each row's number in the sheet.
        time: [s] since `origin`, which is exact: seconds since 1970 leave a float too few digits.
        columns: by name, with NaN for an empty cell.
    """

    sheet: Sheet
    lines: np.ndarray
    origin: Fraction
    time: Array
    columns: dict[str, Array] = field(default_factory=dict)

    def select(self, rows: np.ndarray | slice) -> None:
        self.lines, self.time = self.lines[rows], self.time[rows]
        self.columns = {name: column[rows] for name, column in self.columns.items()}

    def order(self) -> np.ndarray:
        """Put the rows in order. Returns how often the clock has restarted before each."""
        if (np.diff(self.time) <= 0).all() and self.time[0] > self.time[-1]:  # newest on top
            self.select(slice(None, None, -1))
        back = np.diff(self.time) < 0
        if not back.any():
            return np.zeros(len(self.time), np.int8)
        # Rows of different sensors may overtake each other, as long as each sensor's don't.
        own = (np.diff(self.time[~np.isnan(values)]) for values in self.columns.values())
        restarts = any((intervals < -self.sheet.slack).any() for intervals in own)
        back = restarts & (np.diff(self.time) < -self.sheet.slack)
        if back.mean() > 0.25 and back.sum() > 2:
            raise InputError(
                f"{self.sheet.where(self.lines[back.argmax() + 1])}: the time runs backwards, here "
                f"and in {back.sum() - 1} more places. Sort the rows by time."
            )
        runs = np.append(0, back.cumsum())
        self.select(np.lexsort([self.time, runs]))
        return runs

    def drop_repeats(self, states: Collection[str]) -> None:
        """Of a state's readings at one time the first counts, and of commands alone the last."""
        if (np.diff(self.time) > 0).all():
            return
        copies, emptied = np.zeros((2, len(self.time)), bool)
        for name in sorted(self.columns, key=lambda name: name not in states):
            values = self.columns[name] = self.columns[name].copy()
            known = np.flatnonzero(~np.isnan(values))
            same = np.diff(self.time[known]) == 0
            earlier, later = known[:-1][same], known[1:][same]
            copies[later] |= name in states
            spare = np.where(copies[later], later, earlier)
            values[spare], emptied[spare] = np.nan, True
        emptied &= np.isnan([*self.columns.values()]).all(0)
        self.sheet.dropped["repeated timestamps"] += int(emptied.sum())
        self.select(~emptied)


@dataclass(eq=False)
class Signal:
    """One quantity's `values` (k,) at its own, increasing `time` (k,) [s]."""

    time: Array
    values: Array
    unit: str
    tables: Sequence[Table]

    @cached_property
    def period(self) -> float:
        """The usual interval [s]."""
        return float(np.median(np.diff(self.time))) if len(self.time) > 1 else np.inf

    def where(self, sample: int | np.integer) -> str:
        """A sample's place in its file."""
        table = next(t for t in self.tables if t.time[0] <= self.time[sample] <= t.time[-1])
        return table.sheet.where(table.lines[np.searchsorted(table.time, self.time[sample])])
