"""Bringing clocks to seconds, and signals to the spec's units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Real

import numpy as np
import pandas as pd

from mbrl.core.errors import Array, InputError, as_positive
from mbrl.logs.cells import clock_times, numbers
from mbrl.logs.columns import Column, split_unit
from mbrl.logs.signals import Signal
from mbrl.logs.units import ANGLE, COUNTS, RATE, TIME, TURN
from mbrl.system.spec import SystemSpec

Units = Mapping[str, str | float]

EPOCH = 1e9, 4e9  # [s] since 1970: the years 2001 to 2096
COUNTERS = 2**16, 2**24, 2**32  # the sizes at which a counter is noticed to roll over


@dataclass
class Conversion:
    """What the user says of units and counters, and `notes` on what was converted."""

    units: Units = field(default_factory=dict)
    rollover: Mapping[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def clock(self, column: Column, cells: pd.Series) -> tuple[Fraction, pd.Series]:
        """The clock's earliest time [s], exactly, and the time since then of each row with one."""
        dated = clock_times(cells, column.sheet)
        cells, factor = dated or (numbers(cells, column.sheet), 1.0)
        if len(cells) == 0:
            return Fraction(), cells.astype(float)
        stamps = cells.to_numpy(np.float64 if cells.dtype.kind in "fb" else np.int64)
        ticks = (stamps - stamps.min()).astype(np.float64)
        if column.place < column.sheet.clocks:
            factor = TIME[column.unit]
        elif not dated:
            label = column.header if column.header in {*self.units, *self.rollover} else "time"
            ticks = self._unroll(label, ticks, guess=True)
            unit = self.units.get(label, _in_header(column.unit, "", TIME) or _of_epoch(stamps[0]))
            factor = self._factor(label, unit, TIME, column.sheet.source)
            as_positive("The time's unit", factor)
        origin = Fraction(stamps.min().item()) * Fraction(repr(factor))
        return origin, pd.Series(ticks * factor, cells.index)

    def apply(self, name: str, signal: Signal, spec: SystemSpec) -> None:
        """Convert a signal in place. Its `unit` becomes the one that it was taken to have."""
        known = ANGLE if name in spec.angles else {}
        if any(spec.velocities.get(angle) == name for angle in spec.angles):
            known = RATE
        in_header = _in_header(signal.unit, name, known)
        unit = self.units.get(name, in_header)
        if unit == -1 and in_header:  # a reversed sensor says nothing of degrees or radians
            unit = f"-{in_header}"
        factor = self._factor(name, unit, known, signal.tables[0].sheet.source)
        counts = name in spec.velocities or (name in spec.states and not isinstance(unit, str))
        wraps = known is ANGLE and np.ptp(signal.values) * abs(factor) <= 1.001 * TURN
        values = self._unroll(name, signal.values, guess=counts and not wraps)
        signal.values = values if factor == 1 else values * factor
        signal.unit = "" if unit == -1 else str(unit)

    def _factor(self, name: str, unit: object, known: Mapping[str, float], source: str) -> float:
        if isinstance(unit, Real) and np.isfinite(float(unit)) and unit != 0:
            factor = float(unit)
        elif not isinstance(unit, str) or (unit and not known):
            raise InputError(f"The unit of {name!r} must be a factor other than 0, not {unit!r}.")
        elif not unit or unit.lower().removeprefix("-") in known:
            factor = known.get(unit.lower().removeprefix("-"), 1.0) * (-1) ** unit.startswith("-")
        else:
            sizes = list(known.values())
            choices = [word for i, word in enumerate(known) if sizes.index(sizes[i]) == i]
            remedy = f"Set it in `units` to one of {str(choices)[1:-1]}, or to a factor."
            if unit.lower() in COUNTS and known is ANGLE:
                remedy = counts_advice(name)
            raise InputError(f"{source}: the unit {unit!r} of {name!r} isn't known. {remedy}")
        if factor != 1:
            origin = " from " + unit.replace(r"\xb0", "°") if isinstance(unit, str) else ""
            self.notes.append(f"{name} was converted{origin}: multiplied by {factor:.6g}.")
        return factor

    def _unroll(self, name: str, counts: Array, *, guess: bool) -> Array:
        """A counter without its rollovers. Unless their size is stated, each must look like one."""
        size: float = next((size for size in COUNTERS if np.ptp(counts) < size), 0) if guess else 0
        if name in self.rollover:
            size = as_positive(f"The rollover of {name!r}", self.rollover[name])
        elif not size or np.ptp(counts) < size / 2 or (counts % 1).any():
            return counts
        change = np.diff(counts)
        laps = np.round(change / size)
        if name not in self.rollover:
            fastest = abs(change[laps == 0]).max(initial=0)
            laps[abs(change - size * laps) > min(3 * fastest, size / 8)] = 0
        if laps.any():
            self.notes.append(f"{name} rolls over at {size:.12g}, and was continued.")
        return counts - size * np.append(0, laps.cumsum())


def counts_advice(angle: str) -> str:
    return (
        f"For an encoder's counts, set `units` to the radians in one: {{{angle!r}: 0.00153398}} "
        "is 2π / 4096, for 4096 counts in a turn."
    )


def _of_epoch(stamp: float) -> str:
    """The unit in which a stamp is a date of this century, if that isn't seconds."""
    units = (unit for unit in ("ms", "us", "ns") if EPOCH[0] < stamp * TIME[unit] < EPOCH[1])
    return next(units, "")


def _in_header(unit: str, name: str, known: Mapping[str, float]) -> str:
    """The header's unit, unless it is a dash, an index as in q[0], or a part of the spec's name."""
    is_label = unit == "-" or unit.isdigit() or unit == split_unit(name)[1]
    return unit if unit.lower() in known or (known and not is_label) else ""
