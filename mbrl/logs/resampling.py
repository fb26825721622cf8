"""From rows on a robot's own clock to episodes on the spec's time step."""

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.logs.columns import CLOCK
from mbrl.logs.table import Table
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

SLOWEST = 1.5  # [steps] between rows, as a rule; slower, and most of the data would be invented
GAP = 1.75  # [steps] without a row end an episode: jitter stays below, and a lost row doesn't
ON_GRID = 1e-4  # [steps] nearer than this is the rounding of a printed time


def tidy_clock(table: Table, dt: float) -> float:
    """Drop the rows without a time of their own. Returns the longest interval [s] to bridge."""
    table.drop(np.isnan(table.columns[CLOCK]), "rows without a time")
    if len(table.lines) < 2:
        raise InputError(f"{table.source} has fewer than two rows of data, so it holds no step.")
    if (np.diff(table.columns[CLOCK]) <= 0).all():  # the newest row is on top
        table.select(slice(None, None, -1))
    intervals = np.diff(table.columns[CLOCK])
    if not (intervals > 0).any():
        raise InputError(f"{table.where(1)}: the time never advances. Is it the right column?")
    if (intervals < 0).mean() > 0.25 and (intervals < 0).sum() > 2:
        raise InputError(
            f"{table.where((intervals < 0).argmax() + 1)}: the time runs backwards, here and in "
            f"{(intervals < 0).sum() - 1} more places. Sort the rows by time."
        )
    usual = float(np.median(intervals[intervals > 0]))
    if usual > SLOWEST * dt:
        if (intervals == 0).mean() > 0.5:
            cause = "The timestamps repeat: log them with more digits."
        elif usual > 20 * dt:
            cause = "If the time is in milliseconds, not seconds, set `units` to {'time': 'ms'}."
        else:
            cause = "Log faster, lengthen dt, or state the time's unit in `units`."
        raise InputError(
            f"{table.where((intervals > 0).argmax() + 1)}: the clock advances {usual:.6g} s at a "
            f"time, but the spec's dt is {dt:g} s. {cause}"
        )
    table.drop(np.append(False, intervals == 0), "repeated timestamps")
    return GAP * max(dt, usual)


def join_rows(table: Table, longest: float) -> np.ndarray:
    """Which rows (rows − 1,) the next one follows without a gap or a restart."""
    intervals = np.diff(table.columns[CLOCK])
    return (intervals > 0) & (intervals <= longest)


def fill_cells(table: Table, spec: SystemSpec, longest: float) -> int:
    """Fill holes of up to `longest` [s]: states by a line, actions by holding. Counts them."""
    time, run = table.columns[CLOCK], np.append(0, np.cumsum(~join_rows(table, longest)))
    filled = 0
    for name, values in table.columns.items():
        empty, known = np.flatnonzero(np.isnan(values)), np.flatnonzero(~np.isnan(values))
        empty = empty[(known[0] < empty) & (empty < known[-1])]
        place = np.searchsorted(known, empty)
        before, after = known[place - 1], known[place]
        short = (run[before] == run[after]) & (time[after] - time[before] <= longest)
        empty, before, after = empty[short], before[short], after[short]
        values[empty] = values[before]
        if name in spec.states:
            space = spec.space.coordinate(spec.states.index(name))
            share = (time[empty] - time[before]) / (time[after] - time[before])
            values[empty] += share * space.difference(values[after], values[before])
        filled += len(empty)
    return filled


def cut_episodes(table: Table, spec: SystemSpec, longest: float) -> tuple[list[Episode], list[int]]:
    """The episodes, and the line that each starts at. Rows that none of them uses are counted."""
    derived = [name for name in spec.states if name not in table.columns]
    time = table.columns[CLOCK]
    states = np.transpose([table.columns[name] for name in spec.states if name not in derived])
    actions = np.transpose([table.columns[name] for name in spec.actions])
    seen, sent = ~np.isnan(states).any(1), ~np.isnan(actions).any(1)
    # A run's last row needs no action.
    joined = join_rows(table, longest) & seen[:-1] & sent[:-1] & seen[1:]
    edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    episodes, lines, unused = [], [], np.ones(len(time), bool)
    for first, last in edges:
        clock = (time[first : last + 1] - time[first]) / spec.dt
        clock = np.where(abs(clock - clock.round()) < ON_GRID, clock.round(), clock)
        if (steps := int(clock[-1])) == 0:
            continue
        path = spec.space.unwrap(spec.widen(states[first : last + 1], derived))
        grid = np.transpose([np.interp(np.arange(steps + 1), clock, column) for column in path.T])
        means = step_means(clock, actions[first:last], steps)
        grid = spec.derive(grid, derived)
        halted = spec.broken_limit(grid[-1]) is not None
        episodes.append(Episode(grid, means, terminated=halted, derived=derived))
        lines.append(int(table.lines[first]))
        unused[first : first + np.searchsorted(clock, steps) + 1] = False
    table.dropped["rows with empty cells"] += int((unused & ~(seen & sent)).sum())
    table.dropped["rows that fill no whole step"] += int((unused & seen & sent).sum())
    return episodes, lines


def step_means(clock: Array, actions: Array, steps: int) -> Array:
    """The mean (steps, m) over each unit of `clock` (k + 1,) of actions (k, m) that hold."""
    cuts = np.union1d(clock[clock < steps], np.arange(steps + 1))
    held = actions[np.searchsorted(clock, cuts[:-1], side="right") - 1]
    return np.add.reduceat(held * np.diff(cuts)[:, None], np.searchsorted(cuts, np.arange(steps)))
