"""Formats that hold arrays by name: DataFrames, Parquet, NPZ, MAT-files and ULog."""

import struct
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError, import_extra
from mbrl.logs.columns import Wanted
from mbrl.logs.containers import check_archive
from mbrl.logs.sheet import Sheet, check_size, opening
from mbrl.system.spec import SystemSpec


def from_frame(frame: pd.DataFrame, source: str, name: str) -> Sheet:
    """Rows are numbered from 0. An index's level that has a name or holds times is a column."""
    columns = [(str(label), cells.array) for label, cells in frame.items()]
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        label = "time" if level.name is None and level.dtype.kind in "mM" else level.name
        if label is not None and label not in frame:
            columns.append((str(label), level.array))
    return _sheet(columns, source, scope=[name])


def open_parquet(path: Path, wanted: Wanted) -> list[Sheet]:
    """Only the wanted columns are unpacked."""
    parquet = import_extra("pyarrow.parquet", "tables")
    metadata = parquet.read_metadata(path)
    # Runs of equal values take no room in the file, so the size is reckoned from their count.
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    check_size(path, rows=metadata.num_rows, size=size)
    schema = parquet.read_schema(path)
    names = schema.names

    def read(places: Collection[int]) -> dict[int, pd.Series]:
        chosen = [names[place] for place in places]
        with opening(path, "Parquet"):
            table = parquet.read_table(path, columns=chosen, read_dictionary=chosen)
            frame = table.to_pandas(ignore_metadata=True)
        for _, texts in frame.select_dtypes("category").items():  # stored once, however often used
            check_size(path, size=len(texts) * max(map(len, texts.cat.categories), default=0))
        return {place: frame[names[place]] for place in places}

    # pandas saves an index of dates that has no name as __index_level_0__.
    dated = {f.name for f in schema if str(f.type).startswith(("timestamp", "duration"))}
    header = ["time" if name in dated and name.startswith("__index") else name for name in names]
    return [Sheet(str(path), header, read, scope=[path.stem])]


def open_npz(path: Path, wanted: Wanted) -> list[Sheet]:
    """An array for each column, or `observations` and `actions` in the spec's order."""
    check_archive(path)
    with np.load(path, allow_pickle=False) as file:
        arrays = {key: np.asarray(file[key]) for key in file.files}
    if wanted.spec and {"observations", "actions"} <= arrays.keys():
        arrays |= _named(arrays.pop("observations"), arrays.pop("actions"), wanted.spec, path)
    return _structs(arrays, path, [])


def open_mat(path: Path, wanted: Wanted) -> list[Sheet]:
    """Vectors, matrices and structs of them. A table or a timeseries is opaque outside MATLAB."""
    import scipy.io

    version = scipy.io.matlab.matfile_version(str(path))[0]
    if version == 2:
        raise InputError(f"{path} is a MAT-file of version 7.3. Save it again with '-v7'.")
    if version == 1:
        check_size(path, size=sum(_unpacked_sizes(path)))
    return _structs(scipy.io.loadmat(str(path), simplify_cells=True), path, [])


def open_ulog(path: Path, wanted: Wanted) -> list[Sheet]:
    """A topic's fields are topic/field, and a second instance's topic.1/field."""
    with path.open("rb") as file:
        log = import_extra("pyulog", "px4").ULog(file)
    sheets = []
    for topic in log.data_list:
        name = f"{topic.name}.{topic.multi_id}" if topic.multi_id else topic.name
        fields = dict(topic.data)
        clocks = [
            (key, fields.pop(key)) for key in ("timestamp", "timestamp_sample") if key in fields
        ]
        columns = clocks + [(f"{name}/{key}", values) for key, values in fields.items()]
        sheet = _sheet(columns, f"{path}, topic {name}", noun="message", scope=[path.stem], slack=1)
        sheet.clocks, sheet.units = len(clocks), dict.fromkeys(range(len(clocks)), "us")
        sheet.concerns += [f"Parts of {path} are corrupt, and were skipped."] * log.file_corruption
        sheets.append(sheet)
    return sheets


def _sheet(columns: list[tuple[str, Any]], source: str, **options: Any) -> Sheet:
    check_size(source, rows=max((len(cells) for _, cells in columns), default=0))

    def read(places: Collection[int]) -> dict[int, pd.Series]:
        return {place: pd.Series(columns[place][1], name=columns[place][0]) for place in places}

    return Sheet(source, [name for name, _ in columns], read, **options)


def _structs(fields: Mapping[str, Any], path: Path, scope: list[str]) -> list[Sheet]:
    """A struct with a clock of its own is a sheet. Others' fields belong to what encloses them."""
    columns, sheets, pending = [], [], list(fields.items())
    for name, value in pending:
        if isinstance(value, dict) and Wanted().count(list(value)):
            sheets += _structs(value, path, [*scope, name])
        elif isinstance(value, dict):
            pending += [(f"{name}/{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            pending += [(f"{name}[{i}]", item) for i, item in enumerate(value)]
        elif isinstance(value, np.ndarray) and value.dtype.kind != "V" and value.ndim:
            # pandas takes only the machine's own byte order.
            array = value.astype(value.dtype.newbyteorder("="), copy=False)
            if array.size == max(array.shape):
                columns.append((name, array.ravel()))
            elif array.ndim == 2:  # time runs along the longer side
                rows = array.T if len(array) >= len(array.T) else array
                columns += [(f"{name}[{i}]", cells) for i, cells in enumerate(rows)]
    source = f"{path}, struct {'.'.join(scope)}" if scope else str(path)
    return [_sheet(columns, source, scope=[path.stem, *scope])] * bool(columns) + sheets


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """Each variable's size [bytes], from its tag. SciPy lists none for what is in a struct."""
    with path.open("rb") as file:
        tags = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while len(tag := file.read(8)) == 8:
            (kind, size), start = tags.unpack(tag), file.tell()
            if kind == 15:  # compressed, with another tag inside
                yield tags.unpack(zlib.decompressobj().decompress(file.read(4096), 8))[1]
            file.seek(start + size)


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
