"""CSV and TSV files. Lines are sorted here, so that each is accounted for; pandas parses them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError
from mbrl.core.progress import report
from mbrl.logs.cells import NUL, refuse
from mbrl.logs.columns import Wanted
from mbrl.logs.sheet import Sheet

SEPARATORS = "\t", ";", "|", ",", " "  # those that may also stand inside a cell come last
COMMENTS = "#", "%", "//"
HEADER_LINES, LONGEST_LINE = 200, 100_000  # the header is sought in this many lines
CHUNK = 2**23  # [characters] parsed at a time

_NUMBER = re.compile(r"\s*['+−-]?[.,]?\d")


@dataclass
class _Layout:
    """How a file is written. Only the numbers can show its `decimal` mark."""

    sheet: Sheet
    separator: str
    places: Collection[int]
    decimal: str = "."


def from_text(
    reopen: Callable[[], TextIO],
    size: int,
    wanted: Wanted,
    source: str,
    scope: Sequence[str],
    noun: str = "line",
) -> Sheet:
    """The sheet in a text of `size` characters, which is parsed once its columns are chosen."""
    with reopen() as file:
        head = list(itertools.islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEADER_LINES))
    if "\0" in "".join(head[:1]) + "".join(head[1:2])[:1]:
        raise InputError(
            f"{source}, line 1: this isn't UTF-8 text. Save it as CSV in UTF-8 or, if it is in "
            "UTF-16, set `encoding` to 'utf-16'."
        )

    def read(places: Collection[int]) -> dict[int, pd.Series]:
        layout, parts, line = _Layout(sheet, separator, places), [], above
        with reopen() as file:
            for _ in range(above):
                file.readline(LONGEST_LINE)
            for count, lines in enumerate(iter(lambda: file.readlines(CHUNK), [])):
                report(f"Reading {scope[-1]}", count * CHUNK / size)
                kept, numbers = _data_lines(lines, line + 1, layout, sheet.dropped)
                if kept:
                    parts.append(_parse(kept, numbers, layout))
                line += len(lines)
        if not parts:
            raise InputError(f"{source} has a header, but no rows under it.")
        frame = pd.concat(parts)
        return {place: frame[place].rename(header[place].strip()) for place in places}

    line, separator, header = _named_header(head, wanted, scope) or _any_header(head)
    sheet = Sheet(source, header, read, noun, scope, header_line=line)
    sheet.dropped["lines above the header"] = max(line - 1, 0)
    stated = _units_row(head[line], separator, header) if 0 < line < len(head) else None
    sheet.units, above = stated or {}, line + (stated is not None)
    if header[:1] == ["time"] and all(cell.startswith("field") for cell in header[1:] or [""]):
        # `rostopic echo -p` writes nanoseconds.
        sheet.units = {i: "ns" for i, cell in enumerate(header) if cell.endswith(("time", "stamp"))}
    return sheet


def _split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    if separator == " ":
        line = line.strip()
    cells = next(csv.reader([line[:LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _is_data(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(bool(_NUMBER.match(cell.lstrip("[("))) for cell in filled) >= max(len(filled), 1)


def _named_header(
    head: Sequence[str], wanted: Wanted, scope: Sequence[str]
) -> tuple[int, str, list[str]] | None:
    """The number, separator and cells of the line that names the most of what is wanted."""
    options = []
    for number, line in enumerate(head, 1):
        bare, below = _bare(line), "".join(head[number : number + 1])
        for separator in SEPARATORS:
            if (cells := _split(bare, separator)) and not _is_data(cells):
                # A title may name the columns too, but it isn't as wide as a row of numbers.
                under = _split(below, separator)
                fits = len(under) == len(cells) > 1 and any(map(_NUMBER.match, under))
                count = wanted.count(cells, scope) - (separator == " " and not fits)
                rank = count, fits, bare == line, separator != " ", len(cells)
                options += [(rank, number, separator, cells)] * (count > 0)
    return max(options, key=lambda option: option[0])[1:] if options else None


def _any_header(head: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that is as wide as the data below it. If none is, columns are numbered."""
    marks = [next((mark for mark in SEPARATORS if mark in line.strip()), ",") for line in head]
    rows = [_split(line, mark) for line, mark in zip(head, marks, strict=True)]
    data = [i for i, cells in enumerate(rows) if _is_data(cells)]
    if not data:
        return (1, marks[0], rows[0]) if head else (0, ",", [])
    separator = Counter(marks[i] for i in data).most_common(1)[0][0]
    data = [i for i in data if marks[i] == separator]
    width = Counter(len(rows[i]) for i in data).most_common(1)[0][0]
    for number, line in enumerate(head[: data[0]], 1):
        if len(cells := _split(_bare(line), separator)) >= width:
            return number, separator, cells
    header = [str(i) for i in range(max(len(rows[i]) for i in data))]
    if rows[data[0]] in (header, ["", *header[:-1]]):  # as pandas names columns without a name
        return data[0] + 1, separator, rows[data[0]]
    return 0, separator, header


def _bare(line: str) -> str:
    """Without a comment's mark. A single slash begins a topic's name."""
    return re.sub(r"^(?:[#% ]|//+)+", "", line)


def _units_row(line: str, separator: str, header: list[str]) -> dict[int, str] | None:
    """The units by place, if this line under the header holds them."""
    cells = _split(line.lstrip("#% "), separator)
    if len(cells) < 2 or any(_NUMBER.match(cell) and "/" not in cell for cell in cells):
        return None
    if cells == header or (line.startswith(COMMENTS) and len(cells) != len(header)):
        return None
    return {place: unit for place, cell in enumerate(cells) if (unit := cell.strip(" ()[]-"))}


def _data_lines(
    lines: list[str], first: int, layout: _Layout, dropped: Counter[str]
) -> tuple[list[str], np.ndarray]:
    """The lines that hold data, and their numbers. The others are counted in `dropped`."""
    separator, width = layout.separator, len(layout.sheet.header)
    if _is_cut(lines, layout):
        dropped["cut last line"] += 1
        lines = lines[:-1]
    kept, numbers = [], []
    for number, line in enumerate(lines, first):
        usual = line[0] in "0123456789-" and line.count(separator) == width - 1
        if not usual or '"' in line or separator == " ":
            cells = _split(line, separator)
            if cause := _fault(line, cells, number, layout):
                dropped[cause] += 1
                continue
            quoted = ('"' + cell.replace('"', "") + '"' for cell in cells)
            line = separator.join(quoted) + separator * (width - len(cells)) + "\n"
        kept.append(line)
        numbers.append(number)
    return kept, np.array(numbers)


def _fault(line: str, cells: list[str], number: int, layout: _Layout) -> str | None:
    """Why an unusual line is no row of data, if it isn't."""
    if not cells:
        return "empty rows"
    if cells[0].lstrip().startswith(COMMENTS):
        return "comment lines"
    repeated = any(cells[:2]) and cells[:2] == layout.sheet.header[:2]
    if repeated or not any(_NUMBER.match(cell.lstrip("[(")) for cell in cells):
        return "lines of text"
    width = len(layout.sheet.header)
    if cells[width:] and cells[width].lstrip().startswith(COMMENTS):
        del cells[width:]
    if len(cells) > width:
        raise InputError(
            f"{layout.sheet.where(number)}: there are {len(cells)} cells under {width} headers. "
            "Two lines may have run together, or decimal commas may stand between commas."
        )
    if line.count(layout.separator) < max(layout.places):
        return "short rows"
    return None


def _is_cut(lines: list[str], layout: _Layout) -> bool:
    """Whether the writer was stopped inside the last line. Many whole files lack a last newline."""
    if len(lines) < 2 or lines[-1].endswith("\n") or not _NUMBER.match(lines[-1].lstrip('"')):
        return False
    *before, last = (line.rstrip("\n").split(layout.separator) for line in lines[-100:])
    if len(last) < len(before[-1]) or lines[-1].endswith("\0"):  # NULs: blocks never written
        return True
    shortest = min(len(cells[-1].lstrip(" -")) for cells in before)
    used = len(layout.sheet.header) - 1 in layout.places
    return used and last[-1].strip() != "" and len(last[-1].lstrip(" -")) < shortest


def _parse(lines: list[str], numbers: np.ndarray, layout: _Layout) -> pd.DataFrame:
    """The wanted columns by place. What pandas leaves as text gets a decimal point."""
    frame = pd.read_csv(
        io.StringIO("".join(lines).replace("\0", NUL)),
        sep=layout.separator,
        decimal=layout.decimal,
        header=None,
        usecols=list(layout.places),
        skipinitialspace=layout.separator != " ",
        skip_blank_lines=False,
        low_memory=False,
    ).set_axis(numbers)
    for place in [place for place in frame if frame[place].dtype.kind not in "fiub"]:
        text = frame[place].astype("string").rename(layout.sheet.header[place].strip())
        comma, point = (
            text.str.fullmatch(rf"\s*['+−-]*\d*{mark}\d+([eE][+-]?\d+)?\s*", na=False)
            for mark in (",", r"\.")
        )
        if layout.decimal == "." and comma.any():
            layout.decimal = ","
            return _parse(lines, numbers, layout)
        if layout.decimal == ",":
            refuse(point, text, layout.sheet, "has a point, but other numbers have a decimal comma")
            frame[place] = text.mask(comma, text.str.replace(",", "."))
    return frame
