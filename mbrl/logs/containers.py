"""What rows of text come in: plain files, packed ones, and workbooks."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from mbrl.core.errors import InputError, import_extra
from mbrl.core.progress import report
from mbrl.logs.columns import Wanted
from mbrl.logs.sheet import Sheet, check_size, opening
from mbrl.logs.text import from_text


def _unzip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files, not one. Unpack it.")
        return archive.open(names[0])


PACKED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzip,
}


def open_text(path: Path, wanted: Wanted, encoding: str) -> Sheet:
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise InputError(f"{encoding!r} is no encoding. Try 'utf-16' or 'cp1252'.") from error
    ending = path.suffix.lower()
    unpack = partial(PACKED.get(ending, lambda plain: plain.open("rb")), path)
    rows = size = 0
    with opening(path, f"a {ending or 'text'} file"), unpack() as raw:
        while block := raw.read(2**23):
            rows, size = rows + block.count(b"\n"), size + len(block)
            check_size(path, rows=rows - 1, size=size)
    # Numbers read the same in most encodings, so a stray byte in a title or a note does no harm.
    # It keeps its value, as in \xb0, since it may be a unit's sign.
    stem = Path(path.stem).stem if ending in PACKED else path.stem
    return from_text(
        lambda: io.TextIOWrapper(unpack(), encoding, "backslashreplace"),
        size,
        wanted,
        str(path),
        [stem],
    )


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(entry.file_size for entry in archive.infolist()))


def open_workbook(path: Path, wanted: Wanted) -> list[Sheet]:
    """Each sheet is read as text, since people put titles and units in the one as in the other."""
    openpyxl = import_extra("openpyxl", "tables")
    check_archive(path)
    sheets, size = [], 0
    with path.open("rb") as file:
        for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            report(f"Reading {path.name}")
            page.reset_dimensions()  # some programs state them wrongly
            text, width = io.StringIO(), 0
            writer = csv.writer(text, delimiter="\t", lineterminator="\n")
            for number, row in enumerate(page.values):
                cells = ["" if cell is None else " ".join(str(cell).split()) for cell in row]
                width = max(width, len(cells))
                size += writer.writerow(cells + [""] * (width - len(cells)))
                check_size(path, rows=number, size=size)
            if (content := text.getvalue()).strip('"\t\n'):
                source, scope = f"{path}, sheet {page.title!r}", [path.stem, page.title]
                reopen = partial(io.StringIO, content)
                sheets.append(from_text(reopen, len(content), wanted, source, scope, "row"))
    return sheets
