"""What every format is opened as: columns of cells under a header."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from mbrl.core.errors import Error, InputError

MOST_ROWS, MOST_BYTES = 20_000_000, 2 * 2**30


@dataclass(eq=False)
class Sheet:
    """A file's table, a workbook's sheet, a struct or a topic.

    Attributes:
        read: the cells of the columns at some places in the header. Their index holds each row's
            number in the source, whose rows are called `noun`.
        scope: the names that may stand before a header to tell it from others, as in file/header.
        units: by place, where the format or a row of units says more than the header.
        clocks: how many of the first columns the format provides as clocks.
        slack: [s] by which rows may be out of order. A longer step back restarts the clock.
        header_line: where the header stands, if in a text; 0 if the text has none.
        dropped: how many rows were left out, by cause.
        notes, concerns: sentences on how it was read; the second are worth a warning.
    """

    source: str
    header: Sequence[str]
    read: Callable[[Collection[int]], dict[int, pd.Series]]
    noun: str = "row"
    scope: Sequence[str] = ()
    units: dict[int, str] = field(default_factory=dict)
    clocks: int = 0
    slack: float = 0.0
    header_line: int | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)

    def where(self, row: object = None) -> str:
        """A row's place for a message; by default the header's."""
        if row is None and self.header_line is None:
            return self.source
        return f"{self.source}, {self.noun} {self.header_line or 1 if row is None else row}"


def check_size(source: object, *, rows: int = 0, size: int = 0) -> None:
    """Refuse a log of too many rows, or bytes once unpacked."""
    if rows > MOST_ROWS or size > MOST_BYTES:
        raise InputError(
            f"{source} is past the limit of {MOST_ROWS:,} rows and {MOST_BYTES / 2**30:g} GiB "
            "for one log, unpacked. Split it, or keep only the signals and the stretch you need."
        )


@contextmanager
def opening(source: object, kind: str) -> Iterator[None]:
    """Name the file when its library fails, which each does with exceptions of its own."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise InputError(f"{source} can't be read as {kind}: {cause[:300]}") from error
