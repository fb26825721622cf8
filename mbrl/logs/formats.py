"""Opening a log by the ending of its name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from mbrl.core.errors import InputError
from mbrl.core.storage import PathLike
from mbrl.logs import arrays, bags, containers
from mbrl.logs.columns import Wanted
from mbrl.logs.sheet import Sheet, check_size, opening

Source: TypeAlias = PathLike | pd.DataFrame

FORMATS = {
    ".bag": ("a ROS 1 bag", bags.open_bag),
    ".db3": ("a ROS 2 bag", bags.open_bag),
    ".mcap": ("MCAP", bags.open_bag),
    ".ulg": ("ULog", arrays.open_ulog),
    ".mat": ("a MAT-file", arrays.open_mat),
    ".npz": ("an NPZ file of plain arrays", arrays.open_npz),
    ".parquet": ("Parquet", arrays.open_parquet),
    ".xlsx": ("an Excel workbook", containers.open_workbook),
}
TEXT = ".csv", ".tsv", ".txt", ".dat", ".log"


def source_names(source: Source | Sequence[Source]) -> list[str]:
    """What messages call each part of a recording."""
    if isinstance(source, pd.DataFrame):
        return ["The DataFrame"]
    return [
        str(Path(part)) if isinstance(part, str | os.PathLike) else f"DataFrame {number}"
        for number, part in enumerate(_parts(source))
    ]


def _parts(source: Source | Sequence[Source]) -> list[Source]:
    return list(source) if isinstance(source, list | tuple) else [source]


def open_sheets(source: Source | Sequence[Source], wanted: Wanted, encoding: str) -> list[Sheet]:
    """The sheets of one recording, in one file or several."""
    if not (parts := _parts(source)):
        raise InputError("A log needs at least one file.")
    sheets = []
    for number, (part, name) in enumerate(zip(parts, source_names(source), strict=True)):
        if isinstance(part, pd.DataFrame):
            sheets.append(arrays.from_frame(part, name, str(number)))
        elif not isinstance(part, str | os.PathLike):
            raise InputError(
                f"A log is a path, a DataFrame or a list of those, not a {type(part).__name__}."
            )
        elif found := _open(Path(part), wanted, encoding):
            sheets += found
        else:
            raise InputError(f"{part} holds no columns of numbers.")
    return sheets


def _open(path: Path, wanted: Wanted, encoding: str) -> list[Sheet]:
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    check_size(path, size=path.stat().st_size)
    ending = ".db3" if path.is_dir() else path.suffix.lower()
    if ending in FORMATS:
        kind, read = FORMATS[ending]
        with opening(path, kind):
            return read(path, wanted)
    inner = Path(path.stem).suffix.lower()
    if ending in containers.PACKED and inner in FORMATS:
        raise InputError(f"{path} is a packed {inner} file. Only text is read packed: unpack it.")
    if ending not in [*TEXT, *containers.PACKED]:
        with path.open("rb") as file:
            start = file.read(512)
        nested = start.startswith((b"{", b"[", b"<")) or ending in (".yaml", ".yml")
        if nested or (b"\0" in start and "16" not in encoding):
            raise InputError(
                f"{path}: the format {ending or 'of this file'} isn't known. A log is delimited "
                f"text, which may be packed as {', '.join(containers.PACKED)}; a ROS 2 bag's "
                f"folder; or one of {', '.join(FORMATS)}."
            )
    return [containers.open_text(path, wanted, encoding)]
