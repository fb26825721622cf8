"""Writing tables."""

import pandas as pd

from mbrl.storage import PathLike, write_atomically


def save_csv(path: PathLike, table: pd.DataFrame) -> None:
    """Write a CSV file in which text stays text: a spreadsheet would run "=..." as a formula."""

    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    write_atomically(path, table.map(defuse).rename(columns=defuse).to_csv(index=False).encode())
