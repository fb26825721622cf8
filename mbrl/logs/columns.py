"""Which of a log's columns holds what, from headers as people write them."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from mbrl.core.errors import InputError, check_names
from mbrl.logs.sheet import Sheet
from mbrl.logs.units import ANGLE, COUNTS, RATE, TIME
from mbrl.system.spec import SystemSpec

Header = str | int  # a column's name, or its number from 0
Time = Header | Mapping[str, Header] | Literal[False] | None

CLOCK_HEADERS = (
    *("time", "t", "timestamp", "time stamp", "elapsed", "datetime", "date time"),
    *("stamp", "rosbagtimestamp", "sampling time", "tout"),
)

_KNOWN = "|".join(map(re.escape, [*RATE, *ANGLE, *TIME]))
_BRACKETS = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")
_SUFFIX = re.compile(rf"(.+?)(?:\s+in\s+|\s*/\s*|[\s_-]+|(?=[°º]|\\xb[0a]))({_KNOWN})", re.I)
_OTHER_UNIT = re.compile(
    rf"[(\[]({_KNOWN})[)\]]|\s(?:in|/)\s+(\S+)$|[\s_/-]({'|'.join(COUNTS)})$", re.I
)
_ENTRY = re.compile(r"(.+)\[(\d+)\]")


def split_unit(header: str) -> tuple[str, str]:
    """A header's name and its unit, if it has one: "Theta [deg]" and "theta_deg" are alike."""
    header = header.strip()
    if match := _BRACKETS.fullmatch(header) or _SUFFIX.fullmatch(header):
        return match[1], match[match.lastindex or 0].strip()
    # These stay in the name, so that "theta_counts" is no rival to "theta_deg".
    match = _OTHER_UNIT.search(header)
    return header, match[match.lastindex or 0] if match else ""


class Column(NamedTuple):
    """A place in a sheet's header, and the entry that is meant if its cells hold lists."""

    sheet: Sheet
    place: int
    entry: int | None = None

    @property
    def header(self) -> str:
        return self.sheet.header[self.place].strip()

    @property
    def unit(self) -> str:
        return self.sheet.units.get(self.place, split_unit(self.header)[1])

    @property
    def joint_names(self) -> "Column | None":
        """In an export of a JointState, the column that says whose entry this is."""
        header = re.sub("position|velocity|effort", "name", self.header)
        numbered = self.entry is not None or re.search(r"^field\..*\d$|\[\d+\]$", header)
        if numbered and header != self.header and header in self.sheet.header:
            return self._replace(place=self.sheet.header.index(header))
        return None


@dataclass(frozen=True)
class Wanted:
    """What to read from a log. With no `headers`, that is everything.

    Attributes:
        headers: by the spec's names.
        optional: the velocities that can be derived if the log lacks them.
    """

    time: Time = None
    spec: SystemSpec | None = None
    headers: Mapping[str, Header] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()

    @classmethod
    def of(cls, spec: SystemSpec, time: Time, columns: Mapping[str, Header]) -> Self:
        names = [*spec.states, *spec.actions]
        check_names("columns, which maps the spec's names to the log's", columns, names)
        if isinstance(time, Mapping):
            check_names("time, which maps the spec's names to their clocks", time, names)
        headers = {name: columns.get(name, name) for name in names if name not in spec.derived}
        return cls(time, spec, headers, frozenset(spec.velocities.values()) - set(columns))

    def clocks(self, name: str) -> Sequence[Header]:
        """The headers that a name's clock may have, the best first."""
        time = self.time.get(name) if isinstance(self.time, Mapping) else self.time
        if time is not None:
            return [] if time is False else [time]
        taken = {str(header).lower() for header in self.headers.values()}  # T may be a temperature
        return [header for header in CLOCK_HEADERS if header not in taken]

    def count(self, row: Sequence[str], scope: Sequence[str] = ()) -> int:
        """How many of the signals and clocks this row would name, if it were the header."""
        clocks = {tuple(self.clocks(name)) for name in self.headers or [""]}
        return sum(
            any(_match(option, row, scope) for option in options if isinstance(option, str))
            for options in [*clocks, *([header] for header in self.headers.values())]
        )

    def reaches(self, path: str) -> bool:
        """Whether a topic, or a part of its messages, may hold something wanted."""
        own, headers = _plain(path), [_plain(str(header)) for header in self.headers.values()]
        near = (h.startswith(own) or ("/" in h and own.startswith(h)) for h in headers)
        return not headers or any(near)

    def locate(self, name: str, sheets: Sequence[Sheet]) -> list[Column]:
        """A name's columns: several in a recording that is split, and none if it is derived."""
        option = self.headers[name]
        if found := _closest(option, sheets, repr(name)):
            return found
        if name in self.optional:
            return []
        raise _missing(option, sheets, f"Say in `columns` which of them is {name!r}.")

    def clock(self, name: str, sheet: Sheet) -> Column | None:
        """The clock of a name in its sheet, or None if the rows are evenly spaced."""
        options = self.clocks(name)
        for option in options:
            if found := _closest(option, [sheet], "the time"):
                return found[0]
        if not options:
            return None
        remedy = "Name it with `time`, or give the `period` [s] of rows that are evenly spaced."
        raise _missing(options[0], [sheet], remedy)


def _closest(option: Header, sheets: Sequence[Sheet], what: str) -> list[Column]:
    matches = {sheet: m for sheet in sheets if (m := _match(option, sheet.header, sheet.scope))}
    best = min((rank for rank, _, _ in matches.values()), default=None)
    found = []
    for sheet, (rank, places, entry) in matches.items():
        if rank == best and len(places) > 1:
            raise InputError(
                f"{sheet.where()}: the columns {_listed([sheet.header[i] for i in places])} could "
                f"each be {what}. Rename one, or give the exact header or the column's number."
            )
        if rank == best:
            found.append(Column(sheet, places[0], entry))
    return found


def _match(
    option: Header, row: Sequence[str], scope: Sequence[str]
) -> tuple[int, list[int], int | None] | None:
    """The rank, the places and the list's entry of the closest matches.

    In order: to the letter, in any case, without units, as an entry of a list, as a number.
    """
    texts = [str(option).strip()]
    for name in scope:
        texts.append(texts[-1].removeprefix(f"{name}/"))
    texts = list(dict.fromkeys(texts))
    tries: list[tuple[int, str, int | None]] = [(0, text, None) for text in texts]
    if listed := _ENTRY.fullmatch(texts[-1]):
        tries.append((3, listed[1], int(listed[2])))
    keys: list[Callable[[str], str]] = [str.strip, _plain, lambda h: _plain(split_unit(h)[0])]
    for base, text, entry in tries:
        for rank, key in enumerate(keys):
            wanted = _plain(text) if rank else text
            found = [i for i, header in enumerate(row) if key(header) == wanted]
            if entry is not None and rank == 2:  # q[1] is no list of which q[0] is an entry
                found = [i for i in found if not re.search(r"\S\[.*\]\s*$", row[i])]
            if found:
                return base + rank, found, entry
    if texts[-1].isdecimal() and int(texts[-1]) < len(row):
        return 0, [int(texts[-1])], None
    return None


def _missing(option: Header, sheets: Sequence[Sheet], remedy: str) -> InputError:
    if not any(sheet.header for sheet in sheets):
        return InputError(f"{sheets[0].source} is empty.")
    if all(sheet.header_line == 0 for sheet in sheets) and isinstance(option, str):
        return InputError(
            f"{sheets[0].where()}: there is no header. Add a line that names the columns, or give "
            "their numbers from 0 in `time` and `columns`."
        )
    headers = list(dict.fromkeys(header for sheet in sheets for header in sheet.header))
    listed = f"The columns are {_listed(headers)}."
    if len(headers) > 60:
        closest = difflib.get_close_matches(str(option), headers, 10, 0)
        listed = f"`mbrl inspect` lists them all. The closest are {_listed(closest)}."
    if any("\\x" in header for header in headers):
        remedy += " The header isn't UTF-8: try 'cp1252' as the `encoding`."
    files = dict.fromkeys(sheet.source.partition(", topic ")[0] for sheet in sheets)
    where = sheets[0].where() if len(sheets) == 1 else " and ".join(files)
    return InputError(f"{where}: there is no column {option!r}. {listed} {remedy}")


@functools.lru_cache(4096)
def _plain(header: str) -> str:
    """Tools disagree on /pose/x and pose.x, and people on case and underscores."""
    return re.sub(r"[\s_-]+", " ", header.casefold().replace(".", "/").lstrip("'/%")).strip()


def _listed(row: Sequence[str]) -> str:
    return ", ".join(repr(header.strip()[:80]) for header in row[:60]) + ", ..." * (len(row) > 60)
