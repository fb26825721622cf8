"""A run's log, written so that a slow disk never holds the control loop up."""

import csv
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from mbrl.core.errors import InputError


class Recorder:
    """Writes and flushes the rows of a new CSV file, in order, on a thread of its own."""

    def __init__(self, path: Path) -> None:
        if path.exists():
            raise InputError(f"{path} exists already. Give this run's log a name of its own.")
        self._path = path
        self._pending: deque[Future] = deque()

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("x", encoding="utf-8", newline="")
        self._writer = ThreadPoolExecutor(1, "log")
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._writer.shutdown()
        try:
            began = self._file.tell()
            self._file.close()
            self.check(wait=True)
        except OSError:
            if kind is None:  # else the run's own error matters more
                raise
        else:
            if not began:  # the name is free for the next attempt
                self._path.unlink()

    def add(self, row: Sequence[object]) -> None:
        self._pending.append(self._writer.submit(self._write, row))

    def check(self, *, wait: bool = False) -> None:
        """Raise the error of any row that couldn't be written."""
        while self._pending and (wait or self._pending[0].done()):
            self._pending.popleft().result()

    def _write(self, row: Sequence[object]) -> None:
        csv.writer(self._file, lineterminator="\n").writerow(row)
        self._file.flush()
