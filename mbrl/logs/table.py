"""A log's wanted columns as numbers, with the line that each row came from."""

import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mbrl.core.errors import Array, InputError
from mbrl.logs.columns import CLOCK, Wanted, split_unit
from mbrl.system.spec import SystemSpec

MOST_ROWS, MOST_BYTES = 20_000_000, 2 * 2**30
NUL = "␀"  # stands in for a NUL byte, at which pandas would end a number without a word

_CLOCK_TIME = (
    r"^(?P<date>.*?[\sT_])??(?:(?P<h>\d+):)?(?P<m>\d\d?):(?P<s>\d\d(?:\.\d*)?)"
    r"\s*(?P<half>[AaPp]\.?[Mm]\.?)?\s*(?:Z|UTC|[+-]\d\d:?\d\d)?$"
)
_DAY = 86_400.0


@dataclass
class Table:
    """Columns by the spec's names and `CLOCK`, with NaN for an empty cell.

    Attributes:
        lines: each row's number in the source, whose rows are called `noun`.
        units: as the header states them; "" where it doesn't.
        dropped: how many lines were left out, by cause.
    """

    source: str
    noun: str
    lines: np.ndarray
    columns: dict[str, Array] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def where(self, row: int | np.integer) -> str:
        return f"{self.source}, {self.noun} {self.lines[row]}"

    def drop(self, rows: np.ndarray, cause: str) -> None:
        """Leave out the marked `rows`, and count them."""
        if rows.any():
            self.dropped[cause] += int(rows.sum())
            self.select(~rows)

    def select(self, rows: np.ndarray | slice) -> None:
        self.lines = self.lines[rows]
        self.columns = {name: column[rows] for name, column in self.columns.items()}

    def add(self, name: str, cells: pd.Series, decimal: str = ".") -> None:
        """Add a column of numbers, of clock times if it is the time, or of their text."""
        if name == CLOCK and (cells.dtype.kind in "mM" or _holds_clock_times(cells)):
            self.columns[name], self.units[name] = self._seconds(cells), "s"
            return
        if cells.dtype.kind not in "fiub":
            text = _text(cells).str.replace("−", "-")
            text = text.mask(text.str.lower().isin(["true"]), "1")
            text = text.mask(text.str.lower().isin(["false"]), "0")
            if decimal == ",":
                mixed = text.str.contains(".", regex=False, na=False)
                self._refuse(mixed, text, "has a point, but other numbers have a decimal comma")
                text = text.str.replace(",", ".")
            cells = pd.to_numeric(text, errors="coerce")
            self._refuse(cells.isna() & text.notna(), text, "isn't a number")
        values = cells.to_numpy(np.float64, na_value=np.nan)
        self.columns[name] = np.where(np.isfinite(values), values, np.nan)

    def _seconds(self, cells: pd.Series) -> Array:
        """Dates, times of day or durations, in seconds."""
        if cells.dtype.kind not in "mM":
            text = _text(cells).str.replace(r"(:\d\d),", r"\1.", regex=True)
            if not text.dropna().iloc[:1].str.match(r"\d{4}-\d\d-\d\d").all():
                return self._times_of_day(text)
            cells = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            self._refuse(cells.isna() & text.notna(), text, "isn't a time")
        if cells.dtype.kind == "M":
            cells = cells - cells.min()
        return cells.dt.total_seconds().to_numpy(np.float64, copy=True, na_value=np.nan)

    def _times_of_day(self, text: pd.Series) -> Array:
        """Only differences matter, so it can stay open whether 01/02 is in January."""
        parts = text.str.extract(_CLOCK_TIME)
        self._refuse(parts.s.isna() & text.notna(), text, "isn't a time")
        parts = parts.dropna(subset="s")
        hours, minutes, seconds = (parts[key].fillna("0").to_numpy(float) for key in "hms")
        half = parts.half.fillna("").str[:1].str.lower().to_numpy(str)
        hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
        time = 3600 * hours + 60 * minutes + seconds
        date = parts.date.fillna("").to_numpy(str)
        period = _DAY if parts.h.notna().any() else 3600.0
        next_day = (date[1:] != date[:-1]) | (np.diff(time) < -0.9 * period)
        full = np.full(len(text), np.nan)
        full[text.notna().to_numpy()] = time + period * np.append(0, next_day.cumsum())
        return full

    def _refuse(self, bad: pd.Series, text: pd.Series, cause: str) -> None:
        if bad.any():
            row = int(bad.to_numpy(bool).argmax())
            raise InputError(
                f"{self.where(row)}: {text.iloc[row][:40]!r} in the column {text.name!r} {cause}. "
                "Correct it, or empty the cell."
            )


def from_frame(frame: pd.DataFrame, wanted: Wanted, source: str = "The DataFrame") -> Table:
    """Rows are numbered from 0. An index's level that has a name or holds times is a column."""
    check_size(source, rows=len(frame))
    frame = frame.copy(deep=False)
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        label = "time" if level.name is None and level.dtype.kind in "mM" else level.name
        if label is not None and label not in frame:
            frame[label] = level
    header = [str(name) for name in frame.columns]
    table = Table(source, "row", np.arange(len(frame)))
    for name, place in wanted.locate(header, source).items():
        table.units[name] = split_unit(header[place])[1]
        table.add(name, frame.iloc[:, place].reset_index(drop=True))
    return table


def from_npz(path: Path, wanted: Wanted, spec: SystemSpec) -> Table:
    """An array for each column, or `observations` and `actions` in the spec's order."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(str(path), size=sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = {key: np.asarray(file[key]) for key in file.files}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} isn't an NPZ file of plain arrays: {error}") from error
    # pandas takes only the machine's own byte order.
    arrays = {key: a.astype(a.dtype.newbyteorder("="), copy=False) for key, a in arrays.items()}
    if {"observations", "actions"} <= arrays.keys():
        arrays |= _named(arrays.pop("observations"), arrays.pop("actions"), spec, path)
    arrays = {key: a.ravel() for key, a in arrays.items() if a.ndim and a.size == len(a)}
    rows = max(map(len, arrays.values()), default=0)
    # Each action follows an observation, so there may be one fewer of them.
    whole = {key: pd.Series(a) for key, a in arrays.items() if len(a) >= rows - 1}
    for name, place in wanted.locate(list(arrays), str(path)).items():
        key = list(arrays)[place]
        if len(arrays[key]) < rows - (name in spec.actions):
            raise InputError(f"{path}: {key!r} has {len(arrays[key])} entries, not {rows}.")
    return from_frame(pd.DataFrame(whole), wanted, str(path))


def check_size(source: str, *, rows: int = 0, size: int = 0) -> None:
    if rows > MOST_ROWS or size > MOST_BYTES:
        raise InputError(
            f"{source} is past the limit of {MOST_ROWS:,} rows and {MOST_BYTES / 2**30:g} GiB "
            "for one log. Split it, or keep only the columns and the stretch that you need."
        )


def _named(
    observations: np.ndarray, actions: np.ndarray, spec: SystemSpec, path: Path
) -> Mapping[str, np.ndarray]:
    states, sent = (np.atleast_2d(part.T) for part in (observations, actions))
    lacking = spec.lacking(len(states))
    if lacking is None or len(sent) != spec.n_actions:
        raise InputError(
            f"{path}: observations {observations.shape} and actions {actions.shape} don't fit the "
            f"spec's {spec.n_states} states and {spec.n_actions} actions."
        )
    names = [*(name for name in spec.states if name not in lacking), *spec.actions]
    return dict(zip(names, [*states, *sent], strict=True))


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("string").str.replace("\0", NUL).str.strip().str.lstrip("'")
    return text.mask(text.str.lower().isin(["", "-", "nan", "na", "n/a", "null", "none"]))


def _holds_clock_times(cells: pd.Series) -> bool:
    return cells.dtype.kind not in "fiub" and any(":" in str(c) for c in cells.dropna().iloc[:5])
