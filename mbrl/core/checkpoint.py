"""Saving one thing again and again, without writing its images each time."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mbrl.core.parts import framed, sealed
from mbrl.core.storage import PathLike, Saveable, contents, write_atomically

Fingerprint = tuple[str, tuple[int, ...], bytes]


class Checkpoint:
    """Writes a file as `save` does, and later appends updates that hold only the new arrays.

    Nothing is ever overwritten, so a crash can spoil only the update under way, and `load` then
    takes the one before. A thing that has no images is always written whole.
    """

    def __init__(self) -> None:
        self._file: tuple[object, ...] | None = None  # as it was left
        self._places: dict[Fingerprint, tuple[int, str]] = {}  # each array's part, and key there
        self._parts = self._size = 0
        self._settled: dict[int, tuple[np.ndarray, Fingerprint | None]] = {}

    def forget_settled(self) -> None:
        """Any array may have changed since the last write."""
        self._settled = {}

    def write(
        self,
        thing: Saveable,
        path: PathLike,
        settled: Iterable[np.ndarray] = (),
        *,
        whole: bool = False,
    ) -> None:
        """`settled` are arrays that don't change, and so needn't even be read again."""
        self._settled = {id(a): self._settled.get(id(a), (a, None)) for a in settled}
        header, arrays = contents(thing)
        prints = {key: self._fingerprint(array) for key, array in arrays.items()}
        kept = {key: self._places[mark] for key, mark in prints.items() if mark in self._places}
        live = len(header["root"]) + sum(array.nbytes for array in arrays.values())
        appends = (
            not whole
            and any(arrays[key].dtype == np.uint8 and arrays[key].ndim > 2 for key in kept)
            and self._size < 2 * live  # past that, most of the file is out of date
            and self._file is not None
            and self._file == _identity(path)
        )
        self._file = None  # in case this write is cut short
        if appends:
            arrays = {key: array for key, array in arrays.items() if key not in kept}
            update = sealed(header | {"kept": json.dumps(kept)}, arrays)
            with Path(path).open("ab") as file:
                file.write(framed(update))
                file.flush()
                os.fsync(file.fileno())
        else:
            write_atomically(path, sealed(header, arrays))
            self._places, self._parts = {}, 0
        self._places |= {prints[key]: (self._parts, key) for key in arrays}
        self._parts, self._size = self._parts + 1, Path(path).stat().st_size
        self._file = _identity(path)

    def _fingerprint(self, array: np.ndarray) -> Fingerprint:
        _, mark = self._settled.get(id(array), (array, None))
        mark = mark or (array.dtype.str, array.shape, hashlib.sha256(array.data).digest())
        if id(array) in self._settled:
            self._settled[id(array)] = array, mark
        return mark


def _identity(path: PathLike) -> tuple[object, ...] | None:
    """What changes when anyone else writes to a file, or replaces it."""
    if not Path(path).is_file():
        return None
    status = Path(path).stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
