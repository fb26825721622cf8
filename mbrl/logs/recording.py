"""From the sheets of one or more files to named signals on one time axis."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd

from mbrl.core.errors import Array, InputError
from mbrl.logs.cells import entries, lists, numbers
from mbrl.logs.columns import Column, Wanted
from mbrl.logs.conversion import Conversion
from mbrl.logs.sheet import Sheet, check_size
from mbrl.logs.signals import Signal, Table
from mbrl.system.space import ROTATIONS
from mbrl.system.spec import SystemSpec


@dataclass
class Recording:
    """Signals by the spec's names and in its units.

    Attributes:
        restarts: [s] where the clock restarted. What follows was moved to a later time.
    """

    signals: dict[str, Signal]
    tables: list[Table]
    restarts: Array

    @classmethod
    def of(
        cls, sheets: Sequence[Sheet], wanted: Wanted, conversion: Conversion, period: float
    ) -> Self:
        """`period` [s] is that of rows without a clock."""
        spec = wanted.spec
        assert spec is not None
        located = {name: wanted.locate(name, sheets) for name in wanted.headers}
        tables: list[Table] = []
        for sheet in sheets:
            own = {name: c for name, found in located.items() for c in found if c.sheet is sheet}
            tables += _tables(sheet, own, wanted, conversion, period) if own else []
        lengths = [len(table.time) for table in tables]
        if wanted.time is False and max(lengths) > min(lengths) + 1:
            raise InputError(
                f"{' and '.join(table.sheet.source for table in tables)} have no clock, and "
                f"{' and '.join(map(str, lengths))} rows, so they can't be joined row by row."
            )
        restarts = _align(tables, spec)
        signals = {}
        for name, columns in located.items():
            if signal := _signal(name, tables, columns):
                conversion.apply(name, signal, spec)
                signals[name] = signal
            elif name not in wanted.optional:
                first = next(table for table in tables if name in table.columns)
                raise InputError(
                    f"{first.sheet.where(first.lines[0])}: the column for {name!r} is empty "
                    "throughout."
                )
        if spec.body:
            signals |= _attitude({name: signals[name] for name in spec.body.attitude})
        return cls(signals, tables, restarts)


def read_clock(
    clock: Column | None, cells: Mapping[int, pd.Series], conversion: Conversion, period: float
) -> tuple[Fraction, pd.Series]:
    """The origin [s] of a sheet's clock, and the time since then by row."""
    if clock is not None:
        return conversion.clock(clock, cells[clock.place])
    rows = max(cells.values(), key=len).index
    return Fraction(), pd.Series(period * np.arange(len(rows)), rows)


def _tables(
    sheet: Sheet,
    columns: Mapping[str, Column],
    wanted: Wanted,
    conversion: Conversion,
    period: float,
) -> Iterator[Table]:
    """A table for each clock that the sheet's `columns` have."""
    assert wanted.spec is not None
    by_clock = defaultdict(list)
    for name in columns:
        by_clock[wanted.clock(name, sheet)].append(name)
    used = [*columns.values(), *filter(None, by_clock)]
    if len(set(used)) < len(used):
        twice = max(used, key=used.count).header
        raise InputError(f"{sheet.where()}: the column {twice!r} would stand for two things.")
    joints = {column: names for column in columns.values() if (names := column.joint_names)}
    cells = sheet.read({column.place for column in [*used, *joints.values()]})
    for column, (_, place, entry) in joints.items():
        own = cells[place] if entry is None else entries(lists(cells[place]), entry)
        if len(found := own.dropna().unique()) > 1:
            raise InputError(
                f"{sheet.source}: {column.header!r} lists its joints in changing order, as "
                f"{own.name!r} shows: {found[0]}, then {found[1]}. Read the bag itself."
            )
    listed = {at: lists(cells[at]) for at in {c.place for c in used if c.entry is not None}}
    for clock, timed in by_clock.items():
        origin, time = read_clock(clock, cells, conversion, period)
        rows = len(time if clock is None else cells[clock.place])
        if len(time) == 0:
            raise InputError(f"{sheet.source} has no row of data with a time, so it holds no step.")
        table = Table(sheet, time.index.to_numpy(), origin, time.to_numpy())
        untimed = pd.Index([], dtype=np.int64)
        for name in timed:
            _, place, entry = columns[name]
            own = cells[place] if entry is None else entries(listed[place], entry)
            # Each action follows an observation, so there may be one fewer of them.
            if not 0 <= rows - len(own) <= (name in wanted.spec.actions):
                raise InputError(
                    f"{sheet.source}: {own.name!r} has {len(own)} entries, not {rows}. If it has "
                    f"a clock of its own, set `time` to {{{name!r}: that clock's name}}."
                )
            values = numbers(own, sheet).astype(np.float64)
            table.columns[name] = values.reindex(time.index).to_numpy()
            if len(time) < rows:
                untimed = untimed.union(values.index.difference(time.index))
        sheet.dropped["rows without a time"] += len(untimed)
        yield table


def _align(tables: Sequence[Table], spec: SystemSpec) -> Array:
    """Put the tables on one increasing time axis. Returns where their clock restarts."""
    runs = [table.order() for table in tables]
    counts = [int(run[-1]) for run in runs]
    if min(counts) < max(counts):
        most, fewest = (counts.index(pick(counts)) for pick in (max, min))
        raise InputError(
            f"{tables[most].sheet.where(tables[most].lines[runs[most].argmax()])}: the clock steps "
            f"back, but not as often in {tables[fewest].sheet.source}, so the two can't be joined "
            "by time. Sort the rows, or save each run by itself."
        )
    origin = min(table.origin for table in tables)
    starts = [float(table.origin - origin) for table in tables]
    low = min(start + table.time.min() for start, table in zip(starts, tables, strict=True))
    high = max(start + table.time.max() for start, table in zip(starts, tables, strict=True))
    slot = 2 * (high - low) + 10 * spec.dt
    for table, start, run in zip(tables, starts, runs, strict=True):
        table.time = table.time + (start + slot * run)
        table.drop_repeats(spec.states)
    return high + slot * np.arange(counts[0])


def _signal(name: str, tables: Sequence[Table], columns: Sequence[Column]) -> Signal | None:
    """Several columns are the parts of a recording that was split, so they must not overlap."""
    tables = sorted((t for t in tables if name in t.columns), key=lambda table: table.time[0])
    if not tables:
        return None
    check_size(tables[0].sheet.source, rows=sum(len(table.time) for table in tables))
    time = np.concatenate([table.time for table in tables])
    values = np.concatenate([table.columns[name] for table in tables])
    time, values = time[~np.isnan(values)], values[~np.isnan(values)]
    if (np.diff(time) <= 0).any() or len({column.unit for column in columns}) > 1:
        one, other = ("/".join([*column.sheet.scope, column.header]) for column in columns[:2])
        raise InputError(
            f"{columns[0].sheet.source}: {name!r} could be {one!r} or {other!r}. Name one of them "
            "in `columns` or, if they are separate runs, read each by itself."
        )
    return Signal(time, values, columns[0].unit, tables) if len(time) else None


def _attitude(parts: Mapping[str, Signal]) -> dict[str, Signal]:
    """A quaternion's four signals without flips of their sign, which interpolation would cross."""
    first, names = next(iter(parts.values())), ", ".join(parts)
    time = reduce(np.intersect1d, (part.time for part in parts.values()))
    if len(time) < 0.5 * len(first.time):
        raise InputError(f"{first.where(0)}: {names} are one quaternion, but not logged together.")
    q = np.transpose([part.values[np.searchsorted(part.time, time)] for part in parts.values()])
    norms = np.linalg.norm(q, axis=1)
    ready = norms > 0  # a sensor sends zeros until it has an estimate
    if (wrong := (abs(norms - 1) > 0.1) & (ready | ~ready.any())).any():
        raise InputError(
            f"{first.where(np.searchsorted(first.time, time[wrong.argmax()]))}: {names} have a "
            f"norm of {norms[wrong.argmax()]:.3g}, and a quaternion's is 1. Check `columns`."
        )
    q = ROTATIONS.unwrap(ROTATIONS.normalised(q[ready]))
    q *= -1 if q[0, 0] < 0 else 1
    return {
        name: replace(part, time=time[ready], values=values)
        for (name, part), values in zip(parts.items(), q.T, strict=True)
    }
