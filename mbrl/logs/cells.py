"""A column's cells as numbers: from text, from lists, and from dates and times of day."""

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError
from mbrl.logs.sheet import Sheet

NUL = "␀"  # stands in for a NUL byte, at which pandas would end a number without a word

_CLOCK_TIME = (
    r"^(?P<date>.*?[\sT_])??(?:(?P<h>\d+):)?(?P<m>\d\d?):(?P<s>\d\d(?:\.\d*)?)"
    r"\s*(?P<half>[AaPp]\.?[Mm]\.?)?\s*(?:Z|UTC|[+-]\d\d:?\d\d)?$"
)
_DAY = 86_400.0


def numbers(cells: pd.Series, sheet: Sheet) -> pd.Series:
    """Without the empty cells. Integers stay integers, since a float can't hold nanoseconds."""
    if cells.dtype.kind not in "fiub":
        text = _text(cells).str.replace("−", "-")
        text = text.mask(text.str.lower().isin(["true", "on"]), "1")
        text = text.mask(text.str.lower().isin(["false", "off"]), "0")
        cells = pd.to_numeric(text, errors="coerce")
        listed = text.dropna().iloc[:1].str.endswith("]").any()
        remedy = f"Name one of its entries, as in {f'{text.name}[0]'!r}." if listed else ""
        refuse(cells.isna() & text.notna(), text, sheet, "isn't a number", remedy)
    known = np.isfinite(cells.to_numpy(np.float64, na_value=np.nan))
    return cells if known.all() else cells[known]


def lists(cells: pd.Series) -> pd.Series:
    """Cells that hold several numbers, as lists. In text, Python's and NumPy's forms are read."""
    if any(isinstance(cell, str) for cell in cells.dropna().iloc[:1]):
        inner = _text(cells).str.replace(r"^.*\[|\].*$|[()]", "", regex=True)
        return inner.str.strip().str.split(r"\s*[,;]\s*|\s+", regex=True).astype(object)
    return cells.map(np.ravel, na_action="ignore").astype(object)


def entries(listed: pd.Series, index: int) -> pd.Series:
    """One entry of each of the `lists`, and an empty cell for a shorter one."""
    return listed.map(lambda cell: cell[index] if index < len(cell) else None, na_action="ignore")


def clock_times(cells: pd.Series, sheet: Sheet) -> tuple[pd.Series, float] | None:
    """Dates, times of day or durations as numbers, and their unit [s]; None if it holds others."""
    if cells.dtype.kind not in "mM":
        if cells.dtype.kind in "fiub" or not any(":" in str(c) for c in cells.dropna().iloc[:5]):
            return None
        text = _text(cells).dropna().str.replace(r"(:\d\d),", r"\1.", regex=True)
        if not text.iloc[:1].str.match(r"\d{4}-\d\d-\d\d").all():
            return _times_of_day(text, sheet), 1.0
        cells = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        refuse(cells.isna(), text, sheet, "isn't a time")
    return cells.dropna().dt.as_unit("ns").astype("int64"), 1e-9


def refuse(bad: pd.Series, text: pd.Series, sheet: Sheet, cause: str, remedy: str = "") -> None:
    """Raise an error on the first of the `bad` cells, if there is one."""
    if bad.any():
        row = int(bad.to_numpy(bool).argmax())
        raise InputError(
            f"{sheet.where(text.index[row])}: {text.iloc[row][:40]!r} in the column {text.name!r} "
            f"{cause}. {remedy or 'Correct it, or empty the cell.'}"
        )


def _times_of_day(text: pd.Series, sheet: Sheet) -> pd.Series:
    """Only differences matter, so it can stay open whether 01/02 is in January."""
    parts = text.str.extract(_CLOCK_TIME).replace("", None)
    refuse(parts.s.isna(), text, sheet, "isn't a time")
    hours, minutes, seconds = (parts[key].fillna("0").to_numpy(float) for key in "hms")
    half = parts.half.fillna("").str[:1].str.lower().to_numpy(str)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    time = 3600 * hours + 60 * minutes + seconds
    date = parts.date.fillna("").to_numpy(str)
    period = _DAY if parts.h.notna().any() else 3600.0
    next_day = (date[1:] != date[:-1]) | (np.diff(time) < -0.9 * period)
    return pd.Series(time + period * np.append(0, next_day.cumsum()), text.index)


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("string").str.replace("\0", NUL).str.strip().str.lstrip("'")
    return text.mask(text.str.lower().isin(["", "-", "nan", "na", "n/a", "null", "none"]))
