"""A robot's log as episodes: sheets, then signals, then one resampling."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mbrl.core.errors import InputError, as_positive, check_names
from mbrl.logs import account
from mbrl.logs.checks import check_motion, check_rate
from mbrl.logs.columns import Header, Time, Wanted
from mbrl.logs.conversion import Conversion, Units
from mbrl.logs.formats import Source, open_sheets, source_names
from mbrl.logs.recording import Recording
from mbrl.logs.resampling import held, is_sampled, measured, overlap, resample
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class Log(list[Episode]):
    """A list of episodes, which also tells what reading them took.

    Attributes:
        dropped: how many lines or rows were left out, by cause.
        notes: sentences on what was converted, filled, held, derived or split.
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
    source: Source | Sequence[Source],
    spec: SystemSpec,
    *,
    time: Time = None,
    period: float | None = None,
    columns: Mapping[str, Header] | None = None,
    units: Units | None = None,
    rollover: Mapping[str, float] | None = None,
    hold: float | None = None,
    encoding: str = "utf-8-sig",
) -> Log:
    """The episodes in a recording, on the spec's time step.

    Each signal keeps its own clock. States are interpolated; a command holds until the next, and
    is averaged over each step. A gap or a restart of the clock begins a new episode. Velocities
    that aren't in the log are derived from their positions.

    Args:
        source: delimited text, packed or not; a ROS bag, MCAP, ULog, MAT, NPZ, Parquet or xlsx
            file; a DataFrame; or a list of those that make one recording, and are joined by time.
        time: the clock's column, or one for each of the spec's names. By default one with a usual
            name; False if rows are dt apart. In a bag, "header" or "received".
        period: [s] between rows that have no clock.
        columns: the log's header or column's number for each of the spec's names, where they
            differ. In a bag, topic/field, as in "/joint_states/position[elbow]".
        units: for "time" or a spec's name, a unit such as "ms", "deg" or "rpm", or a factor that
            gives the spec's unit. By default times and angles have the unit in their header.
        rollover: for "time" or a spec's name, the count at which its counter starts again.
        hold: [s] for which a command stays in force. By default, until the next one, unless a
            steady stream of them breaks off.
        encoding: of a text file.
    """
    if period is not None:
        if time is not None and time is not False:
            raise InputError("Give either `time` or the `period` of rows without a clock.")
        time, period = False, as_positive("period", period)
    if hold is not None and hold != np.inf:
        hold = as_positive("hold", hold)
    wanted = Wanted.of(spec, time, columns or {})
    conversion = Conversion(units or {}, rollover or {})
    clocks = map(str, time.values()) if isinstance(time, Mapping) else []
    known = ["time", *spec.states, *spec.actions, *clocks]
    check_names("units", conversion.units, known)
    check_names("rollover", conversion.rollover, known)

    sheets = open_sheets(source, wanted, encoding)
    recording = Recording.of(sheets, wanted, conversion, period or spec.dt)
    signals, dt = recording.signals, spec.dt
    logged = [name for name in spec.states if name in signals]
    sampled = [name for name in logged if is_sampled(name, signals[name], spec)]
    for name in sampled:
        check_rate(name, signals[name], dt)
    check_motion(signals, spec)

    spans = {name: measured(signals[name], dt) for name in sampled}
    seen = overlap(spans.values())
    for name in signals.keys() - sampled if len(seen) else ():
        longest = hold if name in spec.actions else np.inf
        spans[name] = held(signals[name], dt, seen, recording.restarts, longest)
    episodes, covered = resample(signals, sampled, spec, overlap(spans.values()))
    if not episodes:
        raise account.no_step(recording, dt)

    concerns = account.count_rows(recording, spans, covered, dt)
    concerns += account.silences(recording, spec, spans, seen) if hold is None else []
    concerns += account.off_levels(spec, episodes)
    used = dict.fromkeys(table.sheet for table in recording.tables)
    notes = [*(note for sheet in used for note in sheet.notes), *conversion.notes]
    notes = [*dict.fromkeys(notes), *account.describe(recording, spec, episodes, covered)]
    names = source_names(source)
    dropped = sum((sheet.dropped for sheet in used), Counter())
    log = Log(episodes, " + ".join(names), dropped, notes)
    if idle := [name for name in names if not any(s.source.startswith(name) for s in used)]:
        concerns.append(f"Nothing was read from {idle[0]}.")
    if concerns := [*(concern for sheet in used for concern in sheet.concerns), *concerns]:
        warnings.warn(" ".join([*dict.fromkeys(concerns), str(log)]), stacklevel=2)
    return log
