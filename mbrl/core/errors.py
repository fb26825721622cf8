"""The toolkit's exceptions, and the argument checks that every part shares."""

import importlib
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


class Error(Exception):
    """Any error that the toolkit raises on purpose. Its text names the cause and the remedy."""


class InputError(Error, ValueError):
    """An argument, an episode or a file can't be used."""


class NotReadyError(Error, RuntimeError):
    """Something was asked for before the data that it needs."""


class NumericalError(Error, ArithmeticError):
    """A computation has no usable result."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f'This needs {package}: run `pip install ".[{extra}]"` in a clone of mbrl-control.'
        ) from error


def check_names(what: str, names: Iterable[str], known: Collection[str]) -> None:
    """Refuse a name that isn't among `known`, and list those that are."""
    for name in names:
        if name not in known:
            raise InputError(f"Unknown name {name!r} in {what}. Use one of: {', '.join(known)}.")


def as_count(what: str, value: object, least: int = 1, *, most: int | None = None) -> int:
    """`value` as a whole number of at least `least`, and at most `most`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{what} can be at most {most}, not {value!r}.")
    return int(value)


def as_positive(what: str, value: object, *, or_zero: bool = False) -> float:
    """`value` as a finite number above zero."""
    if isinstance(value, Real) and (0 < float(value) < np.inf or (or_zero and value == 0)):
        return float(value)
    bound = "zero or more" if or_zero else "above zero"
    raise InputError(f"{what} must be a finite number, {bound}, not {value!r}.")


def as_array(
    what: str, value: ArrayLike, shape: tuple[int | str, ...] | None = None, *, finite: bool = True
) -> Array:
    """A float64 copy of `value`. A string in `shape` names an axis of any length."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, in rows of one length: {error}") from error
    if shape is not None and (
        array.ndim != len(shape)
        or any(isinstance(n, int) and n != m for n, m in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{what} must have shape ({wanted}), not {array.shape}.")
    if finite and not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(
            f"{what} must be finite, but entry {where} is NaN or infinite. Repair or remove it."
        )
    return array
