"""The `--vary` option."""

import ast
import itertools
from typing import Any

from mbrl.core.errors import InputError


def grid(options: list[str]) -> dict[str, dict[str, Any]]:
    """Every combination of the values in options such as "horizon=40,60", under a label."""
    axes = []
    for option in options:
        name, _, values = option.partition("=")
        if not values:
            raise InputError(
                f"--vary takes a name and its values, like horizon=40,60, not {option!r}."
            )
        axes.append([(name.strip(), _literal(value.strip())) for value in values.split(",")])
    return {
        ", ".join(f"{name}={value}" for name, value in pairs) or "default": dict(pairs)
        for pairs in itertools.product(*axes)
    }


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text
