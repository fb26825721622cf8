"""A robot's log as episodes."""

import codecs
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError
from mbrl.core.storage import PathLike
from mbrl.logs.checks import check_motion
from mbrl.logs.columns import CLOCK, Wanted
from mbrl.logs.conversion import Units, convert
from mbrl.logs.resampling import cut_episodes, fill_cells, join_rows, tidy_clock
from mbrl.logs.table import Table, from_frame, from_npz
from mbrl.logs.text import from_text
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class Log(list[Episode]):
    """A list of episodes, which also tells what reading them took.

    Attributes:
        dropped: how many lines or rows were left out, by cause.
        notes: sentences on what was converted, filled, derived or split.
    """

    def __init__(
        self, episodes: Iterable[Episode], source: str, dropped: Mapping[str, int], notes: list[str]
    ) -> None:
        super().__init__(episodes)
        self.source, self.dropped, self.notes = source, dict(dropped), notes

    def __str__(self) -> str:
        count = f"{len(self)} episode{'s' * (len(self) != 1)}"
        lines = [f"{self.source}: {sum(map(len, self))} steps in {count}.", *self.notes]
        if self.dropped:
            causes = ", ".join(f"{cause} ({number})" for cause, number in self.dropped.items())
            lines.append(f"Left out: {causes}.")
        return "\n  ".join(lines)


def read_log(
    source: PathLike | pd.DataFrame,
    spec: SystemSpec,
    *,
    time: str | Literal[False] | None = None,
    columns: Mapping[str, str] | None = None,
    units: Units | None = None,
    encoding: str = "utf-8-sig",
) -> Log:
    """The episodes in a CSV, TSV or NPZ file or a DataFrame, on the spec's time step.

    A row holds a time, the states measured then, and the actions that hold until the next row.
    States are interpolated, and actions averaged over each step. A gap or a restart of the clock
    begins a new episode. Velocities that aren't in the log are derived from their positions.

    Args:
        time: the time's column. By default one with a usual name; False if rows are dt apart.
        columns: the log's header for each of the spec's names, where they differ.
        units: for "time" or a spec's name, a unit such as "ms", "deg" or "rpm", or a factor that
            gives the spec's unit. By default times and angles have the unit in their header.
        encoding: of a text file.
    """
    wanted, units = Wanted.of(spec, time, columns or {}), units or {}
    table = _open(source, wanted, spec, encoding)
    notes = convert(table, spec, units)
    if time is False:
        table.columns[CLOCK] = spec.dt * np.arange(len(table.lines), dtype=np.float64)
    longest = tidy_clock(table, spec.dt)
    for name in [name for name, values in table.columns.items() if np.isnan(values).all()]:
        if name not in wanted.optional:
            raise InputError(f"{table.where(0)}: the column for {name!r} is empty throughout.")
        del table.columns[name]
    check_motion(table, spec, join_rows(table, longest))
    if filled := fill_cells(table, spec, longest):
        notes.append(f"Empty cells filled from their neighbours: {filled}.")
    episodes, starts = cut_episodes(table, spec, longest)
    if not episodes:
        raise InputError(
            f"{table.where(0)}: from here on, no run of complete rows lasts one step of "
            f"{spec.dt:g} s. Check the time's unit, and look for empty cells."
        )
    if len(episodes) > 1:
        places = ", ".join(map(str, starts[1:9])) + ", ..." * (len(starts) > 9)
        notes.append(f"After gaps or restarts, new episodes begin at {table.noun} {places}.")
    log = Log(episodes, table.source, +table.dropped, notes + _remarks(episodes, spec))
    causes = "rows without a time", "short rows"
    if table.dropped["rows with empty cells"]:
        row = np.isnan([*table.columns.values()]).any(0).argmax()
        warnings.warn(
            f"{table.where(row)}: a cell is empty, and can't be filled. {log}", stacklevel=2
        )
    elif sum(table.dropped[cause] for cause in causes) > 0.1 * len(table.lines):
        warnings.warn(f"Much of the log couldn't be used. {log}", stacklevel=2)
    return log


def _open(
    source: PathLike | pd.DataFrame, wanted: Wanted, spec: SystemSpec, encoding: str
) -> Table:
    if isinstance(source, pd.DataFrame):
        return from_frame(source, wanted)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A log is one file's path or a DataFrame, not a {type(source).__name__}.")
    if not (path := Path(source)).is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() == ".npz":
        return from_npz(path, wanted, spec)
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise InputError(f"{encoding!r} is no encoding. Try 'utf-16' or 'cp1252'.") from error
    return from_text(path, wanted, encoding)


def _remarks(episodes: list[Episode], spec: SystemSpec) -> list[str]:
    remarks = []
    if derived := episodes[0].derived:
        remarks.append(f"Derived from differences of positions: {', '.join(derived)}.")
    actions, actuators = np.vstack([episode.actions for episode in episodes]), spec.actuators
    beyond = (abs(actions - actuators.middle) > 1.001 * actuators.reach).sum(0)
    for name, count in zip(actuators.names, beyond, strict=True):
        if count:
            remarks.append(f"{name} is outside the spec's limits in {count} steps.")
    return remarks
