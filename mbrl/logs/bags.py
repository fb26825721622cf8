"""A bag's messages as sheets: one for each field, since not every message holds every joint."""

import functools
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mbrl.core.errors import InputError
from mbrl.logs.columns import Wanted
from mbrl.logs.messages import Bag
from mbrl.logs.sheet import Sheet, check_size
from mbrl.logs.stamps import SECOND, SLACK, common_clock

CLOCKS = "time", "received", "header"  # the first is chosen from the other two
LONGEST_ARRAY = 256  # longer ones are images and scans


@dataclass(eq=False)
class _Field:
    """One number's samples.

    Attributes:
        rows: for each, the message's number in its topic, and its receive time and stamp [ns].
        joints: for an entry that is chosen by its number, the names that it has had.
        latest: each publisher's last value.
        disagreement: above zero if it changes much more between publishers than within each.
    """

    topic: str
    rows: array = field(default_factory=lambda: array("q"))
    values: array = field(default_factory=lambda: array("d"))
    joints: dict[str, None] = field(default_factory=dict)
    latest: dict[object, float] = field(default_factory=dict)
    publisher: object = None
    disagreement: float = 0.0

    def add(self, row: tuple[int, int, int], value: float, joint: str, publisher: object) -> None:
        if publisher != self.publisher and publisher in self.latest:
            self.disagreement += abs(value - self.values[-1]) - 2 * abs(
                value - self.latest[publisher]
            )
        self.rows.extend(row)
        self.values.append(value)
        self.joints[joint], self.latest[publisher], self.publisher = None, value, publisher

    def table(self) -> tuple[np.ndarray, ...]:
        """The messages' numbers, receive times, stamps and values, in the order of receipt."""
        numbers, received, stamps = np.reshape(self.rows, (-1, 3)).T
        order = np.argsort(received, kind="stable")
        return numbers[order], received[order], stamps[order], np.asarray(self.values)[order]


def open_bag(path: Path, wanted: Wanted) -> list[Sheet]:
    """Only the wanted topics are decoded. With nothing wanted, entries go by their names alone."""
    keep = functools.cache(wanted.reaches)
    bag = Bag(path, lambda topic: keep(f"{topic}/"))
    fields, names, faults = _gather(bag, keep, everything=not wanted.headers)
    if not bag.topics:
        raise ValueError("it holds no topics")
    tables = [own.table() for own in fields.values()]
    clocks = common_clock([(received, stamps) for _, received, stamps, _ in tables])
    sheets = []
    for name, (numbers, *columns), (time, timing) in zip(fields, tables, clocks, strict=True):
        sheets.append(_sheet(path, name, fields[name], numbers, [time, *columns], timing))
        sheets[-1].concerns += [f"{path} ends abruptly, and was read up to there."] * bag.cut
    # The last sheet holds only names, for the error that lists what there is.
    unread = [name for topic in sorted(bag.topics) for name in names.get(topic, [f"{topic}/..."])]
    header = [name for name in unread if name not in fields and wanted.headers]
    return [*sheets, Sheet(str(path), header, functools.partial(_unread, path), notes=faults)]


def _gather(
    bag: Bag, keep: Callable[[str], bool], *, everything: bool
) -> tuple[dict[str, _Field], dict[str, list[str]], list[str]]:
    """The fields to `keep`, all that each topic's first message has, and what can't be decoded."""
    fields: dict[str, _Field] = {}
    counts: Counter[str] = Counter()
    names, faults, size = {}, {}, 0
    for connection, received, data in bag.messages():
        topic = connection.topic
        number = counts[topic] = counts[topic] + 1
        try:
            message = connection.decode(data)
        except Exception as error:  # each decoder has its own
            faults[topic] = f"{bag.path}, topic {topic}: message {number} can't be read: {error}."
            if everything:
                continue
            raise InputError(faults[topic]) from error
        if number == 1:
            names[topic] = [name for name, _, _ in _leaves(message, topic, lambda _: True)]
        row = number, received, _stamp(message)
        # ROS 2 doesn't record who sent a message, but its joints may tell.
        publisher = connection, frozenset(_names(_parts(message)))
        for name, value, joint in _leaves(message, topic, keep):
            if not (joint and everything):
                own = fields.get(name) or fields.setdefault(name, _Field(topic))
                own.add(row, value, joint, publisher)
                size += 32
        check_size(bag.path, rows=number, size=(size := size + len(data)))
    return fields, names, list(faults.values())


def _unread(path: Path, _: Collection[int]) -> dict[int, pd.Series]:
    raise InputError(f"{path}: give each signal's whole name, as in '/joint_states/position[0]'.")


def _sheet(
    path: Path,
    name: str,
    own: _Field,
    numbers: np.ndarray,
    columns: Sequence[np.ndarray],
    timing: str,
) -> Sheet:
    def read(places: Collection[int]) -> dict[int, pd.Series]:
        if len(own.joints) > 1:
            first, second, *_ = own.joints
            named = re.sub(r"\[\d+\]", lambda _: f"[{first or second}]", name, count=1)
            raise InputError(
                f"{path}: {name} is {first!r} in some messages and {second!r} in others. Name the "
                f"one that you mean, as in {named!r}."
            )
        if own.disagreement > 0:
            sheet.concerns.append(f"Several publishers take turns to send {name}, and disagree.")
        if 0 in places:
            sheet.notes.append(f"{own.topic} {timing}.")
        return {at: pd.Series(columns[at], numbers, name=sheet.header[at]) for at in places}

    units = dict.fromkeys(range(len(CLOCKS)), "ns") | ({3: ""} if name.endswith("]") else {})
    source = f"{path}, topic {own.topic}"
    sheet = Sheet(source, [*CLOCKS, name], read, "message", units=units, slack=SLACK)
    sheet.clocks = len(CLOCKS)
    return sheet


def _parts(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _names(parts: dict[str, Any]) -> Sequence[str]:
    """The names of a message's entries, as a JointState or a controller's state lists them."""
    for key, value in parts.items():
        if key.endswith(("name", "names")) and isinstance(value, list):
            return value
    return ()


def _stamp(message: Any) -> int:
    """[ns], or 0 for a message that has none."""
    parts = _parts(message)
    stamp = _parts(_parts(parts.get("header", parts)).get("stamp"))
    return int(stamp.get("sec", 0) * SECOND + stamp.get("nanosec", stamp.get("nsec", 0)))


def _leaves(
    value: Any, path: str, keep: Callable[[str], bool], names: Sequence[str] = (), joint: str = ""
) -> Iterator[tuple[str, float, str]]:
    """The numbers at the paths to `keep`, each with the name of the entry if the path numbers it.

    Entries are called both [0] and, where the message names them, [elbow].
    """
    if isinstance(value, int | float | np.number | np.bool_):
        yield path, float(value), joint
    elif isinstance(value, list | np.ndarray):
        for i, item in enumerate(value if len(value) <= LONGEST_ARRAY else ()):
            name = names[i] if len(names) == len(value) else _parts(item).get("child_frame_id", "")
            if keep(inner := f"{path}[{i}]"):
                yield from _leaves(item, inner, keep, names, name or joint)
            if name and keep(inner := f"{path}[{name}]"):
                yield from _leaves(item, inner, keep, names, joint)
    elif parts := _parts(value):
        names = _names(parts) or names
        for key, item in parts.items():
            if key != "header" and keep(inner := f"{path}/{key}"):
                yield from _leaves(item, inner, keep, names, joint)
