"""Writing tables."""

from typing import TYPE_CHECKING

from mbrl.core.storage import PathLike, write_atomically

if TYPE_CHECKING:
    import pandas as pd


def defuse(cell: object) -> object:
    """Keep text as text in a CSV file: a spreadsheet would run "=..." as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def save_csv(path: PathLike, table: "pd.DataFrame") -> None:
    write_atomically(path, table.map(defuse).rename(columns=defuse).to_csv(index=False).encode())
