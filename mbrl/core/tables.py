"""Writing tables."""

import csv
import io
from typing import TYPE_CHECKING, Any

from mbrl.core.storage import PathLike, write_atomically

if TYPE_CHECKING:
    import pandas as pd


def defuse(cell: object) -> object:
    """Keep text as text in a CSV file: a spreadsheet would run "=..." as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def save_csv(path: PathLike, table: "pd.DataFrame | list[dict[str, Any]]") -> None:
    """Write a table, or its rows by column name, which spares the import of pandas."""
    if isinstance(table, list):
        header = list(dict.fromkeys(name for row in table for name in row))
        rows = [[row.get(name) for name in header] for row in table]
    else:
        header, rows = list(table), table.to_numpy(object, na_value=None).tolist()
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(defuse, row) for row in [header, *rows])
    write_atomically(path, text.getvalue().encode())
