"""CSV and TSV files. Lines are sorted here, so that each is accounted for; pandas parses them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError
from mbrl.core.progress import report
from mbrl.logs.columns import CLOCK, Wanted, split_unit
from mbrl.logs.table import NUL, Table, check_size

SEPARATORS = ",", ";", "\t", "|", " "
COMMENTS = "#", "%", "//"
HEADER_LINES, LONGEST_LINE = 200, 100_000  # the header is sought in this many lines
CHUNK = 2**23  # [characters] parsed at a time

_NUMBER = re.compile(r"\s*['+−-]?[.,]?\d")


@dataclass
class _Layout:
    """How a file is written. Only the numbers can show its `decimal` mark."""

    path: Path
    separator: str
    header: list[str]
    places: dict[str, int]
    decimal: str = "."


def from_text(path: Path, wanted: Wanted, encoding: str) -> Table:
    size = path.stat().st_size
    check_size(str(path), size=size)
    with path.open("rb") as raw:
        blocks = iter(lambda: raw.read(CHUNK), b"")
        check_size(str(path), rows=sum(block.count(b"\n") for block in blocks) - 1)
    # Numbers read the same in most encodings, so a stray byte in a title or a note does no harm.
    # It keeps its value, as in \xb0, since it may be a unit's sign.
    with path.open(encoding=encoding, errors="backslashreplace") as file:
        head = list(itertools.islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEADER_LINES))
        line, separator, header = _find_header(head, wanted, path)
        layout = _Layout(path, separator, header, wanted.locate(header, f"{path}, line {line}"))
        units = {name: split_unit(header[place])[1] for name, place in layout.places.items()}
        dropped = Counter({"lines above the header": line - 1})
        if line < len(head) and (stated := _units_row(head[line], layout)):
            units, line = {name: stated[name] or units[name] for name in units}, line + 1
        parts, read = [], 0
        for lines in _chunks(head[line:], file):
            report(f"Reading {path.name}", read / size)
            kept, numbers = _data_lines(lines, line + 1, layout, dropped)
            if kept:
                parts.append((numbers, _parse(kept, numbers, layout)))
            line, read = line + len(lines), read + CHUNK
    if not parts:
        raise InputError(f"{path} has a header, but no rows under it.")
    table = Table(str(path), "line", np.concatenate([p[0] for p in parts]), {}, units, +dropped)
    for name in layout.places:
        cells = pd.concat([columns.pop(name) for _, columns in parts], ignore_index=True)
        table.add(name, cells, layout.decimal)
    return table


def _chunks(first: list[str], file: TextIO) -> Iterator[list[str]]:
    yield first + file.readlines(CHUNK)
    yield from iter(lambda: file.readlines(CHUNK), [])


def _split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    if separator == " ":
        line = line.strip()
    cells = next(csv.reader([line[:LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _find_header(head: Sequence[str], wanted: Wanted, path: Path) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the line that names the most columns."""
    if "\0" in "".join(head[:1]) + "".join(head[1:2])[:1]:
        raise InputError(
            f"{path}, line 1: this isn't UTF-8 text. Save it as CSV in UTF-8 or, if it is in "
            "UTF-16, set `encoding` to 'utf-16'."
        )
    options = []
    for number, line in enumerate(head, 1):
        bare, below = line.lstrip("#%/ "), "".join(head[number : number + 1])
        for separator in SEPARATORS:
            cells = _split(bare, separator)
            if 2 * sum(bool(_NUMBER.match(cell)) for cell in cells) < len(cells):
                # A title may name the columns too, but it isn't as wide as a row of numbers.
                under = _split(below, separator)
                fits = len(under) == len(cells) > 1 and any(map(_NUMBER.match, under))
                count = wanted.count(cells) - (separator == " " and not fits)
                rank = count, fits, bare == line, separator != " ", len(cells)
                options.append((rank, number, separator, cells))
    if not options:
        raise InputError(f"{path}, line 1: there is no header. Add a line that names the columns.")
    return max(options, key=lambda option: option[0])[1:]


def _units_row(line: str, layout: _Layout) -> dict[str, str] | None:
    """The units, if this line under the header holds them."""
    cells = _split(line.lstrip("#% "), layout.separator)
    if len(cells) < 2 or any(_NUMBER.match(cell) and "/" not in cell for cell in cells):
        return None
    if cells == layout.header or (line.startswith(COMMENTS) and len(cells) != len(layout.header)):
        return None
    cells += [""] * len(layout.header)
    return {name: cells[place].strip(" ()[]-") for name, place in layout.places.items()}


def _data_lines(
    lines: list[str], first: int, layout: _Layout, dropped: Counter[str]
) -> tuple[list[str], np.ndarray]:
    """The lines that hold data, and their numbers. The others are counted in `dropped`."""
    separator, width = layout.separator, len(layout.header)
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
    if cells[:2] == layout.header[:2] or not any(map(_NUMBER.match, cells)):
        return "lines of text"
    width = len(layout.header)
    if cells[width:] and cells[width].lstrip().startswith(COMMENTS):
        del cells[width:]
    if len(cells) > width:
        raise InputError(
            f"{layout.path}, line {number}: there are {len(cells)} cells under {width} headers. "
            "Two lines may have run together, or decimal commas may stand between commas."
        )
    if line.count(layout.separator) < max(layout.places.values()):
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
    used = len(layout.header) - 1 in layout.places.values()
    return used and last[-1].strip() != "" and len(last[-1].lstrip(" -")) < shortest


def _parse(lines: list[str], numbers: np.ndarray, layout: _Layout) -> dict[str, pd.Series]:
    """The wanted columns as numbers. The time may be text yet, which only makes sense whole."""
    frame = pd.read_csv(
        io.StringIO("".join(lines).replace("\0", NUL)),
        sep=layout.separator,
        decimal=layout.decimal,
        header=None,
        usecols=list(layout.places.values()),
        skipinitialspace=layout.separator != " ",
        skip_blank_lines=False,
        low_memory=False,
    )
    columns = {n: frame[at].rename(layout.header[at].strip()) for n, at in layout.places.items()}
    texts = (cells.astype("string") for cells in columns.values() if cells.dtype.kind not in "fiub")
    comma = r"\s*[+−-]?\d*,\d+([eE][+-]?\d+)?\s*"
    if layout.decimal == "." and any(text.str.fullmatch(comma).any() for text in texts):
        layout.decimal = ","
        return _parse(lines, numbers, layout)
    part = Table(str(layout.path), "line", numbers)
    for name in columns.keys() - {CLOCK}:
        part.add(name, columns[name], layout.decimal)
    return columns | {name: pd.Series(values) for name, values in part.columns.items()}
