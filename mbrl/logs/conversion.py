"""Bringing a table to the spec's units."""

from collections.abc import Mapping

from mbrl.core.errors import InputError, as_positive, check_names
from mbrl.logs.columns import CLOCK, split_unit
from mbrl.logs.table import Table
from mbrl.logs.units import ANGLE, COUNTS, RATE, TIME
from mbrl.system.spec import SystemSpec

Units = Mapping[str, str | float]


def convert(table: Table, spec: SystemSpec, units: Units) -> list[str]:
    """Scale the columns in place, by `units` or else by their headers. Returns notes on it.

    Afterwards `table.units` holds the unit that each column was taken to have, or "" if none.
    """
    check_names("units", units, ["time", *spec.states, *spec.actions])
    notes = []
    for name in table.columns:
        label, (known, choices) = name or "time", _known(name, spec)
        unit = units.get(label, _in_header(table.units[name], name, known))
        if not isinstance(unit, str):
            factor = as_positive(f"The unit of {label!r}", unit)
        elif unit.lower() in known or not unit:
            factor = known.get(unit.lower(), 1.0)
        elif not known:
            raise InputError(f"The unit of {label!r} must be a factor, not {unit!r}.")
        else:
            remedy = (
                counts_advice(name)
                if unit.lower() in COUNTS and known is ANGLE
                else f"Set it in `units` to one of {choices}, or to its size in the first."
            )
            raise InputError(
                f"{table.source}: the unit {unit!r} of {label!r} isn't known. {remedy}"
            )
        table.units[name] = str(unit)
        if factor != 1:
            table.columns[name] = table.columns[name] * factor
            shown = unit.replace(r"\xb0", "°") if isinstance(unit, str) else unit
            notes.append(f"{label} was converted from {shown}: multiplied by {factor:.6g}.")
    return notes


def counts_advice(angle: str) -> str:
    return (
        f"For an encoder's counts, set `units` to the radians in one: {{{angle!r}: 0.00153398}} "
        "is 2π / 4096, for 4096 counts in a turn."
    )


def _known(name: str, spec: SystemSpec) -> tuple[Mapping[str, float], str]:
    """The units that a column may have, and the usual ones in words. The spec fixes no others."""
    if name == CLOCK:
        return TIME, "'s', 'ms', 'us', 'ns', 'min', 'h'"
    if name in spec.angles:
        return ANGLE, "'rad', 'mrad', 'deg', 'rev'"
    if any(spec.velocities.get(angle) == name for angle in spec.angles):
        return RATE, "'rad/s', 'deg/s', 'rev/s', 'rpm'"
    return {}, ""


def _in_header(unit: str, name: str, known: Mapping[str, float]) -> str:
    """The header's unit, unless it is a dash, an index as in q[0], or a part of the spec's name."""
    is_label = unit == "-" or unit.isdigit() or unit == split_unit(name)[1]
    return unit if unit.lower() in known or (known and not is_label) else ""
