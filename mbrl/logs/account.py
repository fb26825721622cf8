"""What became of a recording's rows, in counts and in words."""

from collections.abc import Mapping

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.logs.recording import Recording
from mbrl.logs.resampling import GAP, ON_GRID, overlap, within
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


def no_step(recording: Recording, dt: float) -> InputError:
    signals = recording.signals
    late = max(signals, key=lambda name: signals[name].time[0])
    early = min(signals, key=lambda name: signals[name].time[-1])
    if (apart := signals[late].time[0] - signals[early].time[-1]) > 0:
        return InputError(
            f"{signals[late].where(0)}: {late!r} begins {apart:.6g} s after {early!r} has ended. "
            "Check that their clocks have the same unit and the same zero."
        )
    return InputError(
        f"{signals[late].where(0)}: from here on, the signals are never all known for one step of "
        f"{dt:g} s. Check the time's unit, and look for empty cells."
    )


def count_rows(
    recording: Recording, spans: Mapping[str, Array], covered: Array, dt: float
) -> list[str]:
    """Count the rows that no episode uses. Returns what the user must hear of them."""
    concerns, margin = [], ON_GRID * dt
    for table in recording.tables:
        # The row after an episode's end serves to interpolate it.
        after = np.searchsorted(table.time, covered[:, 1] - margin).clip(max=len(table.time) - 1)
        unused, empty = ~within(table.time, covered, margin), np.zeros(len(table.time), bool)
        unused[after[table.time[after] <= covered[:, 1] + GAP * dt]] = False
        rows = np.flatnonzero(unused)
        for name in table.columns.keys() & spans.keys():
            time, (first, last) = table.time[rows], spans[name][[0, -1], [0, 1]]
            lost = (time > first) & ((time < last) | (time > last + GAP * dt))
            empty[rows] |= lost & np.isnan(table.columns[name][rows]) & ~within(time, spans[name])
        dropped = table.sheet.dropped
        dropped["rows with empty cells"] += int(empty.sum())
        dropped["rows that fill no whole step"] += int((unused & ~empty).sum())
        faulty = dropped["rows without a time"] + dropped["short rows"]
        if empty.any():
            where = table.sheet.where(table.lines[empty.argmax()])
            concerns.append(f"{where}: a cell is empty, and can't be filled.")
        elif faulty > 0.1 * len(unused) or len(rows) > max(0.5 * len(unused), 10):
            concerns.append("Much of the log couldn't be used.")
    return concerns


def silences(
    recording: Recording, spec: SystemSpec, spans: Mapping[str, Array], seen: Array
) -> list[str]:
    """Where an action isn't known though the states go on, if that costs over 1% of the log."""
    found = []
    for name in spec.actions:
        unknown = np.column_stack([spans[name][:, 1], np.append(spans[name][1:, 0], np.inf)])
        lost = overlap([unknown, seen])
        lengths, action = np.diff(lost)[:, 0], recording.signals[name]
        if lengths.sum() > max((1 - ON_GRID) * spec.dt, 0.01 * np.diff(seen).sum()):
            last = np.searchsorted(action.time, lost[lengths.argmax(), 0], "right") - 1
            found.append(
                f"{action.where(last)}: after this, {name!r} is missing for {lengths.max():.3g} s, "
                "which were left out. If the last command stayed in force, set `hold` to inf."
            )
    return found


def off_levels(spec: SystemSpec, episodes: list[Episode]) -> list[str]:
    """The discrete actions that the log has at none of their levels."""
    actions = np.vstack([episode.actions for episode in episodes])
    return [
        f"{name} is at none of its levels in {off.sum()} steps, as at {values[off][0]:.6g}. "
        "Check its unit and its column."
        for name, values, off in zip(
            spec.actions, actions.T, spec.actuators.off_level(actions).T, strict=True
        )
        if off.any()
    ]


def describe(
    recording: Recording, spec: SystemSpec, episodes: list[Episode], covered: Array
) -> list[str]:
    remarks, filled = [], 0
    for table in recording.tables:
        for values in table.columns.values():
            if (empty := np.isnan(values)).mean() < 0.1:  # more, and it has a slower clock
                filled += within(table.time[empty], covered, -ON_GRID * spec.dt).sum()
    if filled:
        remarks.append(f"Empty cells filled from their neighbours: {filled}.")
    for name in spec.actions:
        edges = np.union1d(recording.signals[name].time, covered)
        holds = np.diff(edges)[within((edges[1:] + edges[:-1]) / 2, covered)]
        if holds.max() > GAP * spec.dt:
            remarks.append(f"{name} was held between its samples, for up to {holds.max():.3g} s.")
        signal = recording.signals[name]
        switches = signal.time[1:][np.diff(signal.values) != 0]
        if name in spec.levels and (np.diff(switches) < spec.dt / 2).any():
            remarks.append(f"{name} switches faster than dt. Each step has its longest-held level.")
    if len(episodes) > 1:
        first = next(iter(recording.signals.values()))
        starts = np.searchsorted(first.time, covered[1:9, 0] - ON_GRID * spec.dt)
        places = ", ".join(first.where(start).rpartition(" ")[2] for start in starts)
        remarks.append(
            f"After gaps or restarts, new episodes begin at {first.tables[0].sheet.noun} "
            f"{places}{', ...' * (len(episodes) > 9)}."
        )
    if derived := episodes[0].derived:
        remarks.append(f"Derived from differences of positions: {', '.join(derived)}.")
    actions, actuators = np.vstack([episode.actions for episode in episodes]), spec.actuators
    beyond = (abs(actions - actuators.middle) > 1.001 * actuators.reach).sum(0)
    for name, count in zip(actuators.names, beyond, strict=True):
        if count:
            remarks.append(f"{name} is outside the spec's limits in {count} steps.")
    return remarks
