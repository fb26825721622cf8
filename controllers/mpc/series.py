"""Values that are known ahead of time, one for each control step: references and forecasts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, InputError, as_array, check_names
from mbrl.system.costs import UNIT, GoalCost
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec


def read_reference(cost: GoalCost, reference: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Check a series of goals for each name."""
    if not isinstance(reference, Mapping):
        raise InputError('Give a reference by name, like {"x": [0.0, 0.1, 0.2]}.')
    spaces = {name: cost.space_of(name) for name in reference}
    cost.with_goal({name: space.zero.squeeze() for name, space in spaces.items()})
    return {n: _read(f"The reference of {n!r}", reference[n], spaces[n]) for n in reference}


def read_forecast(spec: SystemSpec, forecast: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Check a series of values for some of the context states."""
    if not isinstance(forecast, Mapping):
        raise InputError('Give a forecast by name, like {"outside": [12.0, 11.5, 11.0]}.')
    if forecast and not spec.context:
        raise InputError("A forecast is of states that no action moves. Name them in `context`.")
    check_names("the forecast", forecast, spec.context)
    return {n: _read(f"The forecast of {n!r}", forecast[n], StateSpace(1)) for n in forecast}


def _read(what: str, values: ArrayLike, space: StateSpace) -> Array:
    series = as_array(what, values, ("steps", space.size) if space.size > 1 else ("steps",))
    if not len(series):
        raise InputError(f"{what} is empty. Give at least one value.")
    if not space.attitude:
        return series
    if (wrong := abs(np.linalg.norm(series, axis=1) - 1) > UNIT).any():
        raise InputError(f"{what} must be unit quaternions, and entry {wrong.argmax()} isn't one.")
    return space.unwrap(space.normalised(series))
