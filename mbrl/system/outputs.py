"""Functions of the state that costs and limits may name as they name a state."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mbrl.system.space import StateSpace


class Output(NamedTuple):
    """`function` takes states (..., n) to points (..., size) of `space`, in NumPy or torch."""

    function: Callable[[Any], Any]
    space: StateSpace
