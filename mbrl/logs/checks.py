"""Bringing a table to the spec's units, and catching the units that nobody declared."""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from mbrl.angles import wrap
from mbrl.errors import Array, InputError, as_positive, check_names
from mbrl.logs.columns import CLOCK
from mbrl.logs.table import Table
from mbrl.logs.units import ANGLE, DEGREE, RATE, TIME, TURN
from mbrl.spec import SystemSpec

MISMATCH = 2.5  # a position that moves this many times more or less than its velocity says
SUSPICIOUS_TURNS = 2.0

Units = Mapping[str, str | float]


def convert(table: Table, spec: SystemSpec, units: Units) -> list[str]:
    """Scale the columns in place, by `units` or else by their headers. Returns notes on it."""
    check_names("units", units, ["time", *spec.states, *spec.actions])
    rates = [spec.velocities[angle] for angle in spec.angles if angle in spec.velocities]
    notes = []
    for name in table.columns:
        label = name or "time"
        known = TIME if name == CLOCK else ANGLE if name in spec.angles else {}
        known = RATE if name in rates else known
        unit = units.get(label, table.units[name])
        if not isinstance(unit, str):
            factor = as_positive(f"The unit of {label!r}", unit)
        elif label in units and unit.lower() not in known:
            choices = f"one of {', '.join(list(known)[:24])}, or " if known else ""
            raise InputError(f"The unit of {label!r} must be {choices}a factor, not {unit!r}.")
        else:
            factor = known.get(unit.lower(), 1.0)
        if factor != 1:
            table.columns[name] = table.columns[name] * factor
            notes.append(f"{label} was converted from {unit}: multiplied by {factor:.6g}.")
    return notes


def check_motion(
    table: Table, spec: SystemSpec, joined: np.ndarray, vouched: Collection[str]
) -> None:
    """Refuse motion that can't be in the spec's units.

    `joined` (rows − 1,) marks rows with a successor in the same run. The angles in `vouched` have a
    unit that the caller stated.
    """
    intervals = np.diff(table.columns[CLOCK])
    for angle in spec.angles:
        _check_pace(table, angle, joined, spec.dt / np.median(intervals[intervals > 0]))
    for position, velocity in spec.velocities.items():
        if velocity in table.columns:
            moved = wrap(np.diff(table.columns[position]), np.array(position in spec.angles))
            speed = table.columns[velocity]
            _check_pair(
                table, position, velocity, moved, intervals * (speed[1:] + speed[:-1]) / 2, joined
            )
    for angle in set(spec.angles) - set(vouched):
        _check_range(table, angle)


def _check_pace(table: Table, name: str, joined: np.ndarray, rows_per_step: float) -> None:
    """Half a turn in a step can't be told from its opposite, so no rig is run like that."""
    values = table.columns[name]
    if np.nanmax(values) - np.nanmin(values) <= 1.1 * TURN:
        return
    change = np.where(joined, np.nan_to_num(np.diff(values)), 0)
    path, stride = np.append(0, change.cumsum()), max(round(rows_per_step), 1)
    leaps = np.diff(path[::stride])
    # Wrapping makes a leap too, but never two in a row.
    racing = (np.minimum(abs(leaps[1:]), abs(leaps[:-1])) > np.pi) & (leaps[1:] * leaps[:-1] > 0)
    if racing.sum() > max(2, 0.01 * len(leaps)) or (abs(abs(change) - 360) < 30).any():
        raise InputError(
            f"{table.where(abs(leaps).argmax() * stride)}: the angle {name!r} moves by "
            f"{abs(leaps).max():.4g} in one step, which looks like degrees. If so, set `units` to "
            f"{{{name!r}: 'deg'}}. In radians it needs a shorter dt, or to be no angle in the spec."
        )


def _check_range(table: Table, name: str) -> None:
    """Slow motion over many radians is possible, but degrees are more likely."""
    values = table.columns[name]
    row = np.nanargmax(abs(values))
    wide = abs(values[row]) > SUSPICIOUS_TURNS * TURN or _swings(values, 1.25 * TURN) >= 3
    # A pendulum dwells at multiples of π, as degrees have no reason to.
    if wide and np.median(abs(np.sin(values[abs(values) > np.pi]))) > 0.1:
        warnings.warn(
            f"{table.where(row)}: the angle {name!r} reaches {values[row]:.4g}, which may be "
            f"degrees. If so, set `units` to {{{name!r}: 'deg'}}; if it really is in radians, to "
            f"{{{name!r}: 'rad'}}.",
            stacklevel=4,
        )


def _swings(path: Array, size: float) -> int:
    """How often `path` crosses a band of width `size` round its middle."""
    offset = path - (np.nanmax(path) + np.nanmin(path)) / 2
    return int(np.count_nonzero(np.diff(np.sign(offset[abs(offset) > size / 2]))))


def _check_pair(
    table: Table, position: str, velocity: str, moved: Array, expected: Array, joined: np.ndarray
) -> None:
    """Compare how far a position `moved` between rows with what its velocity `expected`."""
    known = joined & np.isfinite(moved + expected)
    if (span := min(int(known.sum()) // 10, 5)) == 0:
        return
    # Sums over a few rows rise above an encoder's ticks and a clock's jitter.
    moved, expected = (np.convolve(a[known], np.ones(span), "valid") for a in (moved, expected))
    agreement, power = moved @ expected, (moved @ moved) * (expected @ expected)
    if power == 0 or agreement**2 < 0.8 * power:
        return
    ratio = agreement / (expected @ expected)
    if not 1 / MISMATCH < ratio < MISMATCH:
        causes = {
            1 / DEGREE: f"{position!r} may be in degrees, not radians",
            DEGREE: f"{velocity!r} may be in degrees, not radians",
            TURN / 60: f"{velocity!r} may be in rpm",
            1e-3: f"the time may be in milliseconds, not seconds, or {velocity!r} in mm/s",
            1e3: f"{position!r} may be in millimetres",
            -1: "one of them may have the wrong sign",
        }
        guess = [cause for size, cause in causes.items() if 0.7 < ratio / size < 1.4]
        raise InputError(
            f"{table.where(np.flatnonzero(known)[abs(moved).argmax()])}: {position!r} moves "
            f"{ratio:.3g} times as far as {velocity!r} says: "
            f"{guess[0] if guess else 'their units or the time unit differ'}. Correct the log, or "
            "state the `units`."
        )
