"""Where a command puts its results, and how it keeps other commands out meanwhile."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from mbrl.core.errors import InputError
from mbrl.core.tables import save_csv
from mbrl.learner.history import Trial

if TYPE_CHECKING:
    import pandas as pd

LOCK, LEARNER = ".lock", "learner.mbrl"


def lock(context: typer.Context, folder: Path, *, wait: bool = False) -> None:
    """Keep `folder` for this command until it ends. If another has it, wait or refuse."""
    import filelock

    claim = filelock.FileLock(folder / LOCK)
    try:
        claim.acquire(timeout=0)
    except filelock.Timeout:
        if not wait:
            raise InputError(
                f"{folder} is in use by another mbrl command. Let it end, or change --out."
            ) from None
        print(f"Waiting for another mbrl command to finish with {folder}...", flush=True)
        claim.acquire()
    context.call_on_close(claim.release)


def contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from its lock."""
    return sorted(file for file in folder.glob("*") if file.name != LOCK)


def list_results(folder: Path) -> None:
    for file in contents(folder):
        if file.is_file() and file.suffix != ".json":
            print(f"  {file}")


def output_folder(
    context: typer.Context, out: Path | None, overwrite: bool = False, name: str | None = None
) -> Path:
    """`out`, which must hold nothing yet, or else the first unused of runs/NAME-1, -2, ...

    The name is the command's by default. The folder is locked until the command ends.
    """
    name = name or context.info_name
    numbered = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    while out is None:
        with suppress(FileExistsError):
            (folder := next(numbered)).mkdir(parents=True)
            out = folder
    out.mkdir(parents=True, exist_ok=True)
    lock(context, out)
    if contents(out) and not overwrite:
        raise InputError(
            f"{out} already holds files. Choose another --out, or pass --overwrite to replace them."
        )
    return out


def as_text(table: "pd.DataFrame", digits: int = 3) -> str:
    return table.to_string(index=False, float_format=lambda number: f"{number:.{digits}g}")


def save_history(folder: Path, history: Sequence[Trial]) -> None:
    if history:
        save_table(folder / "history.csv", [trial.row() for trial in history])
    else:
        with suppress(PermissionError):
            (folder / "history.csv").unlink(missing_ok=True)


def save_table(path: Path, table: "pd.DataFrame | list[dict[str, Any]]") -> None:
    """Write a CSV file, or one beside it while a spreadsheet on Windows keeps it open."""
    spare = path.with_suffix(".new.csv")
    for file in path, spare:
        try:
            save_csv(file, table)
        except PermissionError:
            print(f"Can't replace {file}: is it open in another program?")
            continue
        if file == spare:
            print(f"The table is in {spare}.")
        else:
            with suppress(PermissionError):
                spare.unlink(missing_ok=True)
        return
