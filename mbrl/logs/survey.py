"""What a recording holds, for someone who has no spec for it yet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import PathLike
from mbrl.logs.cells import entries, lists, numbers
from mbrl.logs.columns import Column, Header, Time, Wanted
from mbrl.logs.conversion import Conversion, Units
from mbrl.logs.formats import Source, open_sheets
from mbrl.logs.recording import read_clock
from mbrl.logs.sheet import Sheet

MOST_ENTRIES, MOST_PLOTS = 64, 24  # of a list; in a picture


@dataclass(eq=False)
class RawSignal:
    """A signal as it was saved. `name` is what `columns` calls it; `time` [s] may be unknown."""

    name: Header
    unit: str
    values: Array
    time: Array | None

    @property
    def period(self) -> float:
        """The usual interval [s], or NaN."""
        intervals = np.zeros(0) if self.time is None else abs(np.diff(self.time))
        return float(np.median(intervals[intervals > 0])) if intervals.any() else np.nan


@dataclass
class Survey:
    """A recording's `signals`, and `notes` on its clocks and on the columns that aren't numbers."""

    signals: list[RawSignal]
    notes: list[str]

    def __str__(self) -> str:
        rows: list[Any] = [
            [
                *(repr(found.name), len(found.values), 1 / found.period),
                np.nan if found.time is None else np.ptp(found.time),
                *(found.values.min(), found.values.max(), repr(found.unit)[1:-1]),
            ]
            for found in self.signals
        ]
        header = ["signal", "samples", "rate [Hz]", "span [s]", "lowest", "highest", "unit"]
        table = pd.DataFrame(rows, columns=header)
        table["signal"] = table.signal.str.ljust(table.signal.str.len().max())
        text = table.to_string(index=False, na_rep="?", float_format="{:.4g}".format)
        return "\n".join([*map(str.rstrip, text.splitlines()), *self.notes])

    def plot(self, path: PathLike) -> None:
        """The signals that vary, against time."""
        from mbrl.pictures import figure

        shown = [found for found in self.signals if np.ptp(found.values)] or self.signals
        count = min(len(shown), MOST_PLOTS)
        across = 1 + (count > 4) + (count > 12)
        down = -(-count // across)
        with figure(path, 3 + 4 * across, 0.6 + 1.5 * down) as canvas:
            for place, found in enumerate(shown[:count], 1):
                axes = canvas.add_subplot(down, across, place)
                x = np.arange(len(found.values)) if found.time is None else found.time
                axes.plot(x, found.values, ".-" if len(x) < 100 else "-", linewidth=0.8)
                axes.set_title(str(found.name), fontsize="medium")
                if place > count - across:
                    axes.set_xlabel("row" if found.time is None else "time [s]")
            if len(shown) > count:
                canvas.suptitle(f"The first {count} of {len(shown)} signals that vary")


def survey(
    source: Source | Sequence[Source],
    *,
    time: Time = None,
    period: float | None = None,
    units: Units | None = None,
    encoding: str = "utf-8-sig",
) -> Survey:
    """Every column of numbers in a recording. The arguments are those of `read_log`."""
    wanted, conversion = Wanted(False if period else time), Conversion(units or {})
    sheets = open_sheets(source, wanted, encoding)
    seen = Counter(header for sheet in sheets for header in sheet.header)
    signals, notes, origins = [], [], {}
    for sheet in (sheet for sheet in sheets if sheet.header):
        cells, clock, times = sheet.read(range(len(sheet.header))), None, None
        try:
            clock = wanted.clock("", sheet)
            origins[sheet], times = read_clock(clock, cells, conversion, period or np.nan)
        except InputError as error:
            if time is not None and len(sheets) == 1:
                raise
            notes.append(str(error) if clock else f"{sheet.source} has no clock with a usual name.")
        for place, header in list(enumerate(sheet.header))[sheet.clocks :]:
            if not header.strip() or (clock and place == clock.place):
                continue
            name = "/".join([*sheet.scope, header] if seen[header] > 1 else [header]).strip()
            unit = Column(sheet, place).unit.replace(r"\xb0", "°").strip("0123456789")
            timed = clock is None or len(cells[clock.place]) == len(cells[place])
            for entry, values in _numbers(cells[place], sheet, notes):
                own = None
                if timed and times is not None:
                    values = values[values.index.isin(times.index)]
                    own = times.reindex(values.index).to_numpy()
                label = int(name) if name.isdecimal() and not entry else name + entry
                signals.append((sheet, RawSignal(label, unit, values.to_numpy(np.float64), own)))
    first = min(origins.values(), default=0)
    for sheet, found in signals:
        if found.time is not None:
            found.time = found.time + float(origins[sheet] - first)
    notes = [
        *(note for sheet in sheets for note in sheet.notes + sheet.concerns),
        *conversion.notes,
        *notes,
    ]
    if not (filled := [found for _, found in signals if len(found.values)]):
        raise InputError(" ".join([f"{sheets[0].source} holds no columns of numbers.", *notes[:1]]))
    return Survey(filled, list(dict.fromkeys(notes)))


def _numbers(cells: pd.Series, sheet: Sheet, notes: list[str]) -> Iterator[tuple[str, pd.Series]]:
    """A column's numbers, or those of each entry of its lists, after its index as in "[0]"."""
    try:
        yield "", numbers(cells, sheet)
    except InputError as error:
        listed = lists(cells)
        width = listed.dropna().map(len).max()
        with suppress(InputError):
            found = [numbers(entries(listed, i), sheet) for i in range(min(width, MOST_ENTRIES))]
            yield from ((f"[{i}]", values) for i, values in enumerate(found))
            return
        notes.append(f"Not listed: {str(error).partition(' Correct it')[0]}")
