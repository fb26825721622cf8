"""A bag's messages as sheets: one for each field, since not every message holds every joint."""

import functools
import re
from array import array
from collections import defaultdict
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
        handovers: how often it came from another publisher than the time before.
    """

    topic: str
    rows: array = field(default_factory=lambda: array("q"))
    values: array = field(default_factory=lambda: array("d"))
    joints: dict[str, None] = field(default_factory=dict)
    publisher: object = None
    handovers: int = -1


def open_bag(path: Path, wanted: Wanted) -> list[Sheet]:
    """Only the wanted topics are decoded. With nothing wanted, entries go by their names alone."""
    keep = functools.cache(wanted.reaches)
    bag = Bag(path, lambda topic: keep(f"{topic}/"))
    fields: dict[str, _Field] = {}
    counts: dict[str, int] = defaultdict(int)
    others, skipped, size = [], {}, 0
    for connection, received, data in bag.messages():
        topic = connection.topic
        number = counts[topic] = counts[topic] + 1
        try:
            message = connection.decode(data)
        except Exception as error:  # each decoder has its own
            skipped[topic] = f"{path}, topic {topic}: message {number} can't be read: {error}."
            if wanted.headers:
                raise InputError(skipped[topic]) from error
            continue
        if number == 1:  # for the error that lists what there is
            others += [name for name, _, _ in _leaves(message, topic, lambda _: True)]
        row = number, received, _stamp(message)
        publisher = connection, frozenset(_names(_parts(message)))
        for name, value, joint in _leaves(message, topic, keep):
            if joint and not wanted.headers:
                continue
            own = fields.get(name) or fields.setdefault(name, _Field(topic))
            own.rows.extend(row)
            own.values.append(value)
            own.joints[joint] = None
            own.handovers += own.publisher != publisher
            own.publisher = publisher
            size += 32
        check_size(path, rows=number, size=(size := size + len(data)))

    if not bag.topics:
        raise ValueError("it holds no topics")

    rows = [np.reshape(own.rows, (-1, 3)) for own in fields.values()]
    orders = [np.argsort(part[:, 1], kind="stable") for part in rows]
    rows = [part[order] for part, order in zip(rows, orders, strict=True)]
    clocks = common_clock([(part[:, 1], part[:, 2]) for part in rows])
    sheets = []
    for (name, own), part, order, (time, words) in zip(
        fields.items(), rows, orders, clocks, strict=True
    ):
        columns = time, part[:, 1], part[:, 2], np.asarray(own.values)[order]
        sheets.append(_sheet(path, name, own, part[:, 0], columns, words))
        sheets[-1].concerns += [f"{path} ends abruptly, and was read up to there."] * bag.cut
    if wanted.headers:
        others += [f"{topic}/..." for topic in sorted(bag.topics - counts.keys())]
        header = [name for name in dict.fromkeys(others) if name not in fields]
        return [*sheets, Sheet(str(path), header, functools.partial(_unread, path))]
    return [*sheets, Sheet(str(path), [], lambda _: {}, notes=list(skipped.values()))]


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
        if own.handovers > 2:
            sheet.concerns.append(f"Several publishers take turns to send {name}. Do they agree?")
        if 0 in places:
            sheet.notes.append(f"{own.topic} {timing}.")
        return {at: pd.Series(columns[at], numbers, name=sheet.header[at]) for at in places}

    units = dict.fromkeys(range(len(CLOCKS)), "ns") | ({3: ""} if name.endswith("]") else {})
    source = f"{path}, topic {own.topic}"
    sheet = Sheet(source, [*CLOCKS, name], read, "message", (), units, len(CLOCKS), SLACK)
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
