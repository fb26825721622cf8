"""A cache of one result, since several parts of a solve linearise the same path."""

from collections.abc import Callable
from typing import Any

from mbrl.core.errors import Array


class LastResult:
    """Nobody may change the arrays that it returns."""

    _key: object = None
    _result: Any = None

    def of(self, function: Callable[..., Any], *arrays: Array) -> Any:
        if self._key != _key(arrays):
            self.keep(function(*arrays), *arrays)
        return self._result

    def keep(self, result: Any, *arrays: Array) -> None:
        self._key, self._result = _key(arrays), result


def _key(arrays: tuple[Array, ...]) -> object:
    return [(array.shape, array.tobytes()) for array in arrays]
