"""One file format for every learner, policy and model: safetensors with a JSON header.

An object is saved as the tree that its `state()` returns. Arrays go into the body of the file,
and all else into the header. Loading builds only registered classes, so it runs no code from
the file. docs/file-format.md describes the format.
"""

import contextlib
import copy
import dataclasses
import importlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from mbrl.core.errors import InputError
from mbrl.core.migrations import Record, migrate
from mbrl.core.parts import DAMAGE, FORMAT_VERSION, Contents, read_parts, sealed

DEEPEST = 200  # levels of JSON in a header; well inside Python's limit on recursion
PathLike = str | os.PathLike[str]


class Saveable:
    """Something with `save`. A dataclass needs nothing more; others override `state`.

    Each of the toolkit's own names its kind, as in `class Episode(Saveable, kind="Episode")`. Files
    hold that name, so it stays when the class is renamed or moved.
    """

    kinds: ClassVar[dict[str, type["Saveable"]]] = {}
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if _is_ours(cls):
            taken = Saveable.kinds.get(kind or "", cls)
            if not kind or (taken.__module__, taken.__name__) != (cls.__module__, cls.__name__):
                raise TypeError(f"{cls.__name__} needs a `kind` that no other class has.")
            Saveable.kinds[kind], cls._kind = cls, kind

    def state(self) -> dict[str, Any]:
        """JSON values, arrays, tensors, `Saveable`s and `given` code, in lists and dicts."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`. Tuples come back as lists."""
        return cls(**state)

    def companions(self) -> dict[str, Any]:
        """Other forms of it, by name, which its own file holds too. They load without it."""
        return {}

    def save(self, path: PathLike) -> None:
        """Write one file. An older file at `path` stays whole until the new one is complete."""
        write_atomically(path, sealed(*contents(self)))


def contents(thing: Saveable) -> Contents:
    """What a file of `thing` holds."""
    arrays: dict[str, np.ndarray] = {}
    root = json.dumps(_encode(thing, arrays))
    _parse(root)  # what `read` would refuse mustn't replace a good file
    header = {"format": "mbrl-control", "version": str(FORMAT_VERSION), "root": root}
    if '{"given": ' not in root:  # nothing may stand in for a user's own code
        header |= {key: json.dumps(_encode(x, arrays)) for key, x in thing.companions().items()}
    return header, arrays


@dataclasses.dataclass
class _Given:
    keyword: str
    code: Any


def given(keyword: str, code: Any) -> Any:
    """Mark what may be a user's own code, which `load` then asks for as `keyword=`.

    The toolkit's own objects are stored whole. Of a user's torch module the weights are stored.
    """
    return code if code is None or _is_stored(code) else _Given(keyword, code)


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file at `path` in one step, so that a crash leaves the old one or the new.

    A symbolic link is followed, and an older file's permissions are kept.
    """
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():  # a pipe or a device isn't ours to replace
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.touch(0o600 if path.exists() else 0o666)
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclasses.dataclass(frozen=True)
class SavedFile:
    """All that a file held when it was read, checked but not yet built."""

    path: str
    header: dict[str, str]
    arrays: dict[str, np.ndarray]
    packages: Sequence[str]  # whose public names lead to its classes

    @classmethod
    def read(cls, path: PathLike, packages: Sequence[str]) -> Self:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}.")
        with blamed_on(path):
            header, arrays = read_parts(Path(path))
        return cls(str(path), header, arrays, packages)

    def build(self, code: Mapping[str, Any], key: str = "root") -> Any:
        """The saved object, or one of its companions."""
        with blamed_on(self.path):
            return self._built(_parse(self.header[key]), code)

    def part(self, *keys: str) -> Any:
        """What these keys lead to in the object's state. The rest isn't built, or imported."""
        with blamed_on(self.path):
            node = _parse(self.header["root"])["state"]
            for key in keys:
                node = node["dict"][key]
            return self._built(node, {})

    def _built(self, node: Any, code: Mapping[str, Any]) -> Any:
        root = _decode(node, self.arrays)
        for version in range(int(self.header["version"]), FORMAT_VERSION):
            migrate(root, version)
        return _Builder(self.packages, code).build(root)


@contextlib.contextmanager
def blamed_on(path: PathLike) -> Iterator[None]:
    """Turn what goes wrong with a file's contents into one sentence that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Can't load {path}: {error}") from error
    except DAMAGE as error:
        raise InputError(
            f"Can't load {path}: it is cut short, damaged or not from mbrl-control ({error})."
        ) from error


def _parse(text: str) -> Any:
    """The tree in a header's JSON, unless it is too deep to walk."""
    too_deep = InputError(f"its header is nested past the limit of {DEEPEST} levels.")
    try:
        level = [root := json.loads(text)]
    except RecursionError:
        raise too_deep from None
    for _ in range(DEEPEST + 1):
        nodes = [node for node in level if isinstance(node, dict | list)]
        if not nodes:
            return root
        level = [x for node in nodes for x in (node.values() if isinstance(node, dict) else node)]
    raise too_deep


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("mbrl", "controllers")


def _is_stored(value: Any) -> bool:
    return isinstance(value, Saveable) and _is_ours(type(value))


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    torch = sys.modules.get("torch")  # if it isn't imported, nothing can be a tensor
    if isinstance(value, Saveable):
        return {"kind": value._kind, "state": _encode(value.state(), arrays)}
    if isinstance(value, _Given):
        is_module = torch and isinstance(value.code, torch.nn.Module)
        weights = value.code.state_dict() if is_module else None
        return {"given": value.keyword, "weights": _encode(weights, arrays)}
    if torch and isinstance(value, torch.Tensor):
        return {"tensor": _encode(value.numpy(force=True), arrays)}
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return {"array": key}
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `_encode`, up to the objects: those are left as `Record`s and `_Given`s."""
    match node:
        case {"kind": kind, "state": state}:
            return Record(kind, _decode(state, arrays))
        case {"given": keyword, "weights": weights}:
            return _Given(keyword, _decode(weights, arrays))
        case {"tensor": array}:
            import torch

            return torch.tensor(_decode(array, arrays))
        case {"array": key}:
            return arrays[key]
        case {"dict": dict(items)}:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case list():
            return [_decode(item, arrays) for item in node]
    return node


@dataclasses.dataclass
class _Builder:
    packages: Sequence[str]
    code: Mapping[str, Any]

    def build(self, node: Any) -> Any:
        match node:
            case Record(kind, state):
                return self._find(kind).restore(self.build(state))
            case _Given(keyword, weights):
                return self._ask(keyword, weights)
            case dict():
                return {key: self.build(item) for key, item in node.items()}
            case list():
                return [self.build(item) for item in node]
        return node

    def _find(self, kind: str) -> type[Saveable]:
        # A class registers when its module is imported, and the public names import lazily.
        if kind in Saveable.kinds:
            return Saveable.kinds[kind]
        packages = map(importlib.import_module, self.packages)
        public = [(package, name) for package in packages for name in package.__all__]
        for package, name in sorted(public, key=lambda pair: pair[1] != kind):
            getattr(package, name, None)
            if kind in Saveable.kinds:
                return Saveable.kinds[kind]
        raise InputError(f"it holds a {kind!r}, unknown to this release. Upgrade mbrl-control.")

    def _ask(self, keyword: str, weights: dict[str, Any] | None) -> Any:
        import torch

        if self.code.get(keyword) is None:
            raise InputError(
                f"it was made with your own {keyword}, and code is never stored. "
                f"Pass it again: load(path, {keyword}=...)."
            )
        code = self.code[keyword]
        if weights and isinstance(code, torch.nn.Module):
            code = copy.deepcopy(code)  # one file may hold several sets of weights for it
            try:
                code.load_state_dict(weights, assign=True)
            except RuntimeError as error:
                raise InputError(f"the saved weights don't fit this {keyword}: {error}") from error
        return code
