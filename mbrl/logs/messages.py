"""The messages in ROS 1 and ROS 2 bags and MCAP files. rosbags decodes them."""

import json
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mbrl.core.errors import InputError, import_extra
from mbrl.core.progress import report
from mbrl.logs.sheet import check_size


@dataclass(eq=False)
class Connection:
    """A topic as one publisher sent it, as far as the file tells publishers apart."""

    topic: str
    decode: Callable[[bytes], Any]


Messages = Iterator[tuple[Connection, int, bytes]]  # with the time [ns] at which each was received


@dataclass
class Bag:
    """A file or a bag's folder, of which the topics to `keep` are read.

    Attributes:
        topics: all that have been met.
        cut: whether a file ends before it should, as when the recorder was killed.
    """

    path: Path
    keep: Callable[[str], bool]
    topics: set[str] = field(default_factory=set)
    cut: bool = False

    def messages(self) -> Messages:
        if not self.path.is_dir():
            yield from self._mcap(self.path) if _is_mcap(self.path) else self._indexed(self.path)
            return
        files = sorted(f for f in self.path.iterdir() if f.suffix in (".db3", ".mcap", ".zstd"))
        if not files:
            raise InputError(f"{self.path} is a folder, but no ROS 2 bag. Name the files in it.")
        size = 0
        for part in (part for file in files for part in _unpacked_sizes(file)):
            check_size(self.path, size=(size := size + part))
        if (self.path / "metadata.yaml").exists():
            yield from self._indexed(self.path)
        else:  # it is written last, so a recorder that was killed leaves none
            for file in files:
                yield from self._mcap(file) if _is_mcap(file) else self._indexed(file)

    def _indexed(self, path: Path) -> Messages:
        highlevel, typesys = (import_extra(f"rosbags.{m}", "ros") for m in ("highlevel", "typesys"))
        empty = typesys.get_typestore(typesys.Stores.EMPTY)
        with highlevel.AnyReader([path], default_typestore=empty) as reader:
            if not reader.is2:
                check_size(path, size=sum(_chunk_sizes(reader.readers[0])))
            self.topics |= {each.topic for each in reader.connections}
            chosen = [each for each in reader.connections if self.keep(each.topic)]
            count = sum(each.msgcount for each in chosen)
            check_size(path, rows=count)
            connections = {}
            for each in chosen:
                defined = each.msgtype in reader.typestore.types
                own = partial(reader.deserialize, typ=each.msgtype)
                decode = own if defined else self._undefined(each.msgtype)
                connections[each.id] = Connection(each.topic, decode)
            for number, (each, time, data) in enumerate(reader.messages(chosen) if chosen else ()):
                if number % 10_000 == 0:
                    report(f"Reading {path.name}", number / max(count, 1))
                yield connections[each.id], time, data

    def _mcap(self, path: Path) -> Messages:
        """From start to end, which needs no index, and so reads a file that was cut."""
        records, stream = (import_extra(f"mcap.{m}", "ros") for m in ("records", "stream_reader"))
        check_size(path, size=sum(_unpacked_sizes(path)))
        connections: dict[int, Connection] = {}
        schemas, whole = {}, False
        for outer, share in _mcap_records(path):
            whole = isinstance(outer, records.Footer)
            inner = [outer]
            if isinstance(outer, records.Chunk):
                report(f"Reading {path.name}", share)
                inner = stream.breakup_chunk(outer, validate_crc=True)
            for record in inner:
                if isinstance(record, records.Message):
                    if record.channel_id in connections:
                        yield connections[record.channel_id], record.log_time, record.data
                elif isinstance(record, records.Schema):
                    schemas[record.id] = record
                elif isinstance(record, records.Channel) and record.id not in connections:
                    self.topics.add(record.topic)
                    if self.keep(record.topic):
                        decode = self._decoder(record, schemas.get(record.schema_id))
                        connections[record.id] = Connection(record.topic, decode)
        self.cut |= not whole

    def _decoder(self, channel: Any, schema: Any) -> Callable[[bytes], Any]:
        encoding, typesys = channel.message_encoding, import_extra("rosbags.typesys", "ros")
        if encoding == "json":
            return json.loads
        if encoding not in ("cdr", "ros1") or schema is None:
            return partial(_refuse, f"its encoding is {encoding!r}, not ROS's or JSON")
        name = schema.name if "/msg/" in schema.name else schema.name.replace("/", "/msg/")
        if not schema.data:
            return self._undefined(name)
        store, text = typesys.get_typestore(typesys.Stores.EMPTY), schema.data.decode()
        if schema.encoding.endswith("idl"):
            for part in filter(str.strip, text.split("=" * 80 + "\n")):
                idl = part.partition("\n")[2] if part.startswith("IDL:") else part
                store.register(typesys.get_types_from_idl(idl))
        else:
            store.register(typesys.get_types_from_msg(text, name))
        decode = store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
        return partial(decode, typename=name)

    def _undefined(self, name: str) -> Callable[[bytes], Any]:
        if name in self._known.types:
            return partial(self._known.deserialize_cdr, typename=name)
        cause = f"the bag doesn't define its type. Copy the definition to {self._folder / name}.msg"
        return partial(_refuse, cause)

    @property
    def _folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def _known(self) -> Any:
        """Before Iron, ROS 2 saved no definitions: take the standard ones, and the folder's."""
        typesys = import_extra("rosbags.typesys", "ros")
        store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
        for file in self._folder.glob("*/msg/*.msg"):
            name = f"{file.parent.parent.name}/msg/{file.stem}"
            store.register(typesys.get_types_from_msg(file.read_text("utf-8"), name))
        return store


def _refuse(cause: str, _: bytes) -> None:
    raise ValueError(cause)


def _is_mcap(path: Path) -> bool:
    return path.suffix.lower() == ".mcap"


def _mcap_records(path: Path) -> Iterator[tuple[Any, float]]:
    """Up to the last whole one, each with the share of the file that has been read."""
    stream, errors = (import_extra(f"mcap.{m}", "ros") for m in ("stream_reader", "exceptions"))
    with path.open("rb") as file, suppress(errors.EndOfFile, struct.error):
        size = path.stat().st_size
        for record in stream.StreamReader(file, emit_chunks=True).records:
            yield record, file.tell() / size


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """Sizes [bytes] that add up to a file's once it is unpacked."""
    if path.suffix == ".zstd":
        with import_extra("zstandard", "ros").open(path, "rb") as file:
            yield from map(len, iter(partial(file.read, 2**23), b""))
        return
    yield path.stat().st_size
    for record, _ in _mcap_records(path) if _is_mcap(path) else ():
        if hasattr(record, "uncompressed_crc"):
            yield record.uncompressed_size - len(record.data)


def _chunk_sizes(reader: Any) -> Iterator[int]:
    """The unpacked sizes [bytes] that a ROS 1 bag's chunks state."""
    header = import_extra("rosbags.rosbag1.reader", "ros").Header
    for chunk in reader.chunk_infos:
        reader.bio.seek(chunk.pos)
        yield header.read(reader.bio).get_uint32("size")
