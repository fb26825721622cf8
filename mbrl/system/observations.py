"""Observations that come as dicts or tuples of arrays, read as a vector by the entries' names.

Entry 2 of the part "velocity" is named "velocity[2]", and a part of one number has its key alone.
Nested keys are joined by slashes, and a tuple's keys are "0", "1" and so on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mbrl.core.errors import Array, InputError, as_array


def has_parts(observation: Any) -> bool:
    """Whether it is a dict, or a tuple of anything but plain numbers."""
    nested = isinstance(observation, tuple) and not all(map(np.isscalar, observation))
    return nested or isinstance(observation, Mapping)


def parts_of(observation: Any) -> dict[str, Any]:
    """The innermost values of an observation that `has_parts`, by their keys."""
    parts: dict[str, Any] = {}
    for key, part in (
        observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    ):
        if has_parts(part):
            parts |= {f"{key}/{inner}": value for inner, value in parts_of(part).items()}
        else:
            parts[str(key)] = part
    return parts


def entry_names(key: str, size: int) -> list[str]:
    return [key] if size == 1 else [f"{key}[{i}]" for i in range(size)]


def as_vector(observation: Any, names: Sequence[str], batch: tuple[int, ...] = ()) -> Array:
    """The entries with these `names`, (*batch, n). An observation without parts stays as it is."""
    if not has_parts(observation):
        return as_array("An observation", observation, finite=False)
    entries: dict[str, Array] = {}
    for key, part in parts_of(observation).items():
        values = as_array(f"The observation's {key!r}", part, finite=False).reshape(*batch, -1)
        entries |= zip(entry_names(key, values.shape[-1]), np.moveaxis(values, -1, 0), strict=True)
    if missing := [name for name in names if name not in entries]:
        raise InputError(
            f"The observation has no entry {missing[0]!r}. It has {', '.join(entries)}."
        )
    return np.stack([entries[name] for name in names], axis=-1)
