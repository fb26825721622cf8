"""Options that name a setting and its values: `--vary`, `--over` and `--env`."""

import ast
import itertools
import re
from typing import Any

from mbrl.core.errors import InputError


def grid(options: list[str]) -> dict[str, dict[str, Any]]:
    """Every combination of the values in options such as "horizon=40,60", under a label."""
    named = _named(options, "--vary takes a name and its values, like horizon=40,60")
    axes = [[(name, value) for value in _values(text)] for name, text in named.items()]
    return {
        ", ".join(f"{name}={value}" for name, value in pairs) or "default": dict(pairs)
        for pairs in itertools.product(*axes)
    }


def space(options: list[str]) -> dict[str, Any]:
    """A space for `mbrl.tune`, from options such as "rate=1e-4..1e-2:log" and "size=64,128"."""
    usage = "--over takes a name and a range or choices, like rate=1e-4..1e-2:log or size=64,128"
    found: dict[str, Any] = {}
    for name, text in _named(options, usage).items():
        bounds = re.fullmatch(r"([^,]+?)\.\.([^,:]+)(?::(\w+))?", text)
        found[name] = (
            tuple(map(_literal, filter(None, bounds.groups()))) if bounds else _values(text)
        )
    return found


def keywords(options: list[str]) -> dict[str, Any]:
    """The keyword arguments in options such as "size=48"."""
    named = _named(options, "--env takes a name and a value, like observation=rgbd")
    return {name: _literal(text) for name, text in named.items()}


def _named(options: list[str], usage: str) -> dict[str, str]:
    named = {}
    for option in options:
        name, _, text = map(str.strip, option.partition("="))
        if not name or not text:
            raise InputError(f"{usage}, not {option!r}.")
        if name in named:
            raise InputError(f"{name} is given twice. {usage}.")
        named[name] = text
    return named


def _values(text: str) -> list[Any]:
    """Split at the commas outside brackets, so that [64,64],[256] is two lists."""
    return [_literal(value) for value in re.split(r",(?![^\[(]*[\])])", text)]


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError):
        return text.strip()
