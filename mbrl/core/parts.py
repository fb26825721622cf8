"""The bytes of a saved file: a checksummed safetensors part, and any updates appended to it."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from mbrl.core.errors import InputError

FORMAT_VERSION = 2
UPDATE = b"\nmbrl-control update\n"  # begins each; then come its length, in 8 bytes, and a part
Contents = tuple[dict[str, str], dict[str, np.ndarray]]
"""A header, and the arrays that it names."""

DAMAGE = safetensors.SafetensorError, LookupError, TypeError, ValueError


def sealed(header: Mapping[str, str], arrays: dict[str, np.ndarray]) -> bytes:
    """A part, with its checksum."""
    return safetensors.numpy.save(arrays, {**header, "sha256": _checksum(header, arrays)})


def framed(part: bytes) -> bytes:
    """A part, as an update to append."""
    return UPDATE + len(part).to_bytes(8, "little") + part


def read_parts(path: Path) -> Contents:
    """What a file holds as of its last complete update."""
    data = path.read_bytes()
    end = _end_of_first(data)
    parts = [_opened(data[:end])]
    while end < len(data):
        start = end + len(UPDATE) + 8
        mark, size = data[end : start - 8], int.from_bytes(data[start - 8 : start], "little")
        if not UPDATE.startswith(mark.rstrip(b"\0")):  # a power cut can leave zeros
            raise ValueError("other bytes follow its end")
        try:
            parts.append(_opened(data[start : start + size]))
        except DAMAGE:
            if data.find(UPDATE, start) >= 0:  # only the last can have been interrupted
                raise
            message = f"The last update of {path} is incomplete, so it opens as it was before that."
            warnings.warn(message, stacklevel=4)
            break
        end = start + size
    header, arrays = parts[-1]
    kept = dict(json.loads(header.pop("kept", "{}")))
    return header, arrays | {key: parts[part][1][old].copy() for key, (part, old) in kept.items()}


def _index(part: bytes) -> tuple[dict, int]:
    """safetensors' own JSON, and where the arrays begin."""
    body = 8 + int.from_bytes(part[:8], "little")
    try:
        return dict(json.loads(part[8:body])), body
    except RecursionError:
        raise ValueError("its index is nested too deeply") from None


def _end_of_first(data: bytes) -> int:
    index, body = _index(data)
    ends = [entry["data_offsets"][1] for key, entry in index.items() if key != "__metadata__"]
    return body + max(ends, default=0)


def _opened(part: bytes) -> Contents:
    header = _index(part)[0].get("__metadata__") or {}
    _check_header(header)
    arrays = safetensors.numpy.load(part)
    _check_intact(header, arrays)
    return header, arrays


def _check_header(header: Mapping[str, str]) -> None:
    if header.get("format") != "mbrl-control":
        raise InputError("it is a safetensors file, but mbrl-control didn't write it.")
    if int(header["version"]) > FORMAT_VERSION:
        raise InputError(
            f"it has format version {header['version']}, newer than this release's "
            f"{FORMAT_VERSION}. Upgrade mbrl-control. If no newer release wrote it, it is damaged."
        )


def _check_intact(header: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> None:
    # Version 1 has no checksum. It is told by its keys too, since a version can be damaged.
    if header["version"] == "1" and header.keys() == {"format", "version", "root"}:
        return
    if header.get("sha256") != _checksum(header, arrays):
        raise InputError(
            "it is damaged: its contents don't match their checksum. Use another copy of it."
        )


def _checksum(header: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the header's other entries, and of each array's key, type, shape and bytes."""
    entries = {key: value for key, value in header.items() if key != "sha256"}
    layout = {key: [array.dtype.name, array.shape] for key, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([entries, layout], sort_keys=True).encode())
    for _, array in sorted(arrays.items()):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
