"""Which of a log's columns holds what, from headers as people write them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from mbrl.core.errors import InputError, check_names
from mbrl.logs.units import ANGLE, COUNTS, RATE, TIME
from mbrl.system.spec import SystemSpec

CLOCK = ""  # the time's key among the spec's names, none of which can be empty
CLOCK_HEADERS = "time", "t", "timestamp", "time stamp", "elapsed", "datetime", "date time"

_KNOWN = "|".join(map(re.escape, [*RATE, *ANGLE, *TIME]))
_BRACKETS = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")
_SUFFIX = re.compile(rf"(.+?)(?:\s+in\s+|\s*/\s*|[\s_-]+|(?=[°º]|\\xb[0a]))({_KNOWN})", re.I)
_OTHER_UNIT = re.compile(
    rf"[(\[]({_KNOWN})[)\]]|\s(?:in|/)\s+(\S+)$|[\s_/-]({'|'.join(COUNTS)})$", re.I
)


def split_unit(header: str) -> tuple[str, str]:
    """A header's name and its unit, if it has one: "Theta [deg]" and "theta_deg" are alike."""
    header = header.strip()
    if match := _BRACKETS.fullmatch(header) or _SUFFIX.fullmatch(header):
        return match[1], match[match.lastindex or 0].strip()
    # These stay in the name, so that "theta_counts" is no rival to "theta_deg".
    match = _OTHER_UNIT.search(header)
    return header, match[match.lastindex or 0] if match else ""


@dataclass(frozen=True)
class Wanted:
    """The headers that may stand for each of a spec's names and for `CLOCK`, the best first."""

    headers: Mapping[str, Sequence[str]]
    optional: frozenset[str]  # velocities, which can be derived

    @classmethod
    def of(
        cls, spec: SystemSpec, time: str | Literal[False] | None, columns: Mapping[str, str]
    ) -> Self:
        names = [*spec.states, *spec.actions]
        check_names("columns, which maps the spec's names to the log's", columns, names)
        headers: dict[str, Sequence[str]] = {
            name: [str(columns.get(name, name))] for name in names if name not in spec.derived
        }
        if time is not False:
            taken = {header.lower() for (header,) in headers.values()}  # T may be a temperature
            usual = [header for header in CLOCK_HEADERS if header not in taken]
            headers[CLOCK] = usual if time is None else [str(time)]
        return cls(headers, frozenset(spec.velocities.values()) - set(columns))

    def count(self, row: Sequence[str]) -> int:
        """How many of the names this row would give a column, if it were the header."""
        return sum(bool(_matches(options, row)) for options in self.headers.values())

    def locate(self, row: Sequence[str], where: str) -> dict[str, int]:
        """Each name's place in the header `row`, which stands at `where`."""
        places: dict[str, int] = {}
        for name, options in self.headers.items():
            found = _matches(options, row)
            what = "the time" if name == CLOCK else repr(name)
            if len(found) > 1:
                raise InputError(
                    f"{where}: the columns {_listed([row[i] for i in found])} could each be "
                    f"{what}. Rename one, or give the exact header."
                )
            if found:
                places[name] = found[0]
            elif name not in self.optional:
                remedy = (
                    "Name it with `time`, or set that to False if the rows are one step apart."
                    if name == CLOCK
                    else f"Say in `columns` which of them is {what}."
                )
                if any("\\x" in header for header in row):
                    remedy += " The header isn't UTF-8: try 'cp1252' as the `encoding`."
                raise InputError(
                    f"{where}: there is no column {options[0]!r}. The columns are "
                    f"{_listed(row)}. {remedy}"
                )
        if len(set(places.values())) < len(places):
            twice = max(places.values(), key=list(places.values()).count)
            raise InputError(f"{where}: the column {row[twice]!r} would stand for two things.")
        return places


def _matches(options: Sequence[str], row: Sequence[str]) -> list[int]:
    """The places of the closest matches: to the letter, then in any case, then without units."""
    for option in options:
        for key in str.strip, _plain, lambda header: _plain(split_unit(header)[0]):
            wanted = option.strip() if key is str.strip else _plain(option)
            if found := [i for i, header in enumerate(row) if key(header) == wanted]:
                return found
    return []


def _plain(header: str) -> str:
    return re.sub(r"[\s_-]+", " ", header.casefold().lstrip("'")).strip()


def _listed(row: Sequence[str]) -> str:
    return ", ".join(repr(header.strip()[:40]) for header in row[:60]) + ", ..." * (len(row) > 60)
