"""What decides whether a kept run still stands for an experiment: its arguments and its code."""

import dis
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np


def identify(experiment: Any, setting: Mapping[str, Any]) -> str:
    """The experiment and its arguments, in a form that is the same in another process."""

    def describe(value: Any) -> Any:
        if inspect.ismethod(value) and inspect.isclass(value.__self__):  # it may be inherited
            return f"{describe(value.__self__)}.{value.__name__}"
        if hasattr(value, "__qualname__"):
            parts = repr(list(_definition(value, set()))) if _is_users(value) else ""
            digest = hashlib.sha256(parts.encode()).hexdigest()[:12]
            return f"{value.__qualname__} {digest}" if parts else value.__qualname__
        if hasattr(value, "keywords"):  # a functools.partial
            return [value.func, value.args, value.keywords]
        if hasattr(value, "tolist"):
            return value.tolist()
        return [type(value), vars(value)] if hasattr(value, "__dict__") else repr(value)

    return json.dumps([experiment, setting], default=describe, sort_keys=True)


def _is_users(value: Any) -> bool:
    """Whether code is from neither Python, the toolkit nor an installed package."""
    module = getattr(value, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    known = module.partition(".")[0] in {"mbrl", "controllers", *sys.stdlib_module_names}
    return not known and "-packages" not in file


def _definition(value: Any, seen: set[int]) -> Iterator[Any]:
    """A user's code, and the code and constants that it names. Comments and layout don't count.

    Lists, dicts and objects are left out, since they may change while a study runs.
    """
    value = getattr(value, "__func__", value)
    if isinstance(value, Number | str | np.ndarray):
        yield np.asarray(value).tolist()
    elif isinstance(value, tuple | frozenset):
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _definition(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _definition(value.co_consts, seen)
    elif id(value) not in seen and (inspect.isclass(value) or inspect.isfunction(value)):
        seen.add(id(value))
        yield value.__qualname__
        if _is_users(value):
            yield from _definition(_members(value), seen)


def _members(value: Any) -> tuple[Any, ...]:
    if inspect.isclass(value):
        own = vars(value).items()
        return *value.__bases__, *(v for name, v in own if callable(v) or not name.startswith("__"))
    code = list(_instructions(value.__code__))
    counters = {op.argval for op in code if op.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    scope = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
    read = (op.argval for op in code if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))
    named = [scope.get(name) for name in read if name not in counters]
    return value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).values(), *named


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for op in dis.get_instructions(code):
        yield op
        if isinstance(op.argval, CodeType):
            yield from _instructions(op.argval)
