"""A rig's description in a TOML file: its spec, its cost, and how its logs are written."""

import dataclasses
import math
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mbrl.core.errors import InputError, as_count, check_names
from mbrl.core.storage import PathLike
from mbrl.policies.explorer import first_exploration
from mbrl.search.starts import Starts
from mbrl.system.body import FreeBody
from mbrl.system.costs import GoalCost, QuadraticCost, SaturatingCost
from mbrl.system.spec import SystemSpec

if TYPE_CHECKING:
    from mbrl.logs.reading import Log

_SPEC = [field.name for field in dataclasses.fields(SystemSpec) if field.init]
_TABLES = {
    "cost": ["goal", "width", "weights"],
    "log": ["time", "period", "columns", "units", "rollover", "hold", "encoding"],
    "learner": ["seed", "exploration", "horizon", "start", "start_spread", "network"],
}
_BY_NAME = (
    *("actions", "velocities", "state_limits", "goal", "weights"),
    *("columns", "units", "rollover", "keep_out", "levels"),
)


@dataclass(frozen=True)
class Rig:
    """What a rig.toml says. `log` and `learner` are keyword arguments of `read_log` and `PILCO`."""

    spec: SystemSpec
    cost: GoalCost | None
    log: dict[str, Any]
    learner: dict[str, Any]
    urdf: Path | None = None

    def read_log(self, path: PathLike | Sequence[PathLike]) -> "Log":
        from mbrl.logs.reading import read_log  # pandas is slow to import

        return read_log(path, self.spec, **self.log)


def read_rig(path: PathLike) -> Rig:
    """The rig that a TOML file describes. Its top-level keys are the arguments of `SystemSpec`."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        _check_table("the file", settings, [*_SPEC, *_TABLES])
        _check_numbers(settings)
        cost, log, learner = tables = [settings.pop(name, {}) for name in _TABLES]
        for (name, keys), table in zip(_TABLES.items(), tables, strict=True):
            _check_table(f"[{name}]", table, keys)
        if missing := [key for key in ("states", "actions", "dt") if key not in settings]:
            raise InputError(f"`{missing[0]}` is missing. Plain keys go above the first [table].")
        if "body" in settings:
            _check_table("[body]", settings["body"], [f.name for f in dataclasses.fields(FreeBody)])
            settings["body"] = FreeBody(**settings["body"])
        if "urdf" in settings:
            settings["urdf"] = _beside(Path(path), settings["urdf"])
        for table, key in (settings, "state_limits"), *((cost, key) for key in cost):
            if isinstance(table.get(key), dict):
                table[key] = _dotted(table[key])
        spec = SystemSpec(**settings)
        rig = Rig(spec, _cost(spec, cost), log, learner, settings.get("urdf"))
        _check_angle_limits(spec)
        _check_goal(spec, rig.cost)
        _check_learner(spec, learner)
        return rig
    except UnicodeDecodeError as error:
        raise InputError(f"{path} isn't UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error


def _beside(rig_file: Path, name: object) -> Path:
    """A file that a rig's names. A learner's folder holds a copy, under its bare name."""
    if not isinstance(name, str):
        raise InputError('`urdf` takes the name of a file, like urdf = "arm.urdf".')
    path, copy = rig_file.parent / Path(name).expanduser(), rig_file.with_name(Path(name).name)
    return copy if copy.is_file() and not path.is_file() else path


def _dotted(table: dict[str, Any]) -> dict[str, Any]:
    """TOML takes tool.position, without quotes, for a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = _dotted(value) if isinstance(value, dict) else None
        flat |= {f"{key}.{name}": inner[name] for name in inner} if inner else {key: value}
    return flat


def _check_table(what: str, table: object, keys: Collection[str]) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{what} must be a table.")
    check_names(what, table, keys)
    for key in table.keys() & _BY_NAME:
        if not isinstance(table[key], dict):
            raise InputError(f"`{key}` must be a table by name, like {key} = {{ name = ... }}.")


def _check_numbers(value: object, key: str = "") -> None:
    """Python would take true for 1. Only `time = false` means something."""
    if isinstance(value, bool) and (key, value) != ("log.time", False):
        raise InputError(f"`{key}` can't be {str(value).lower()}. Give a number or a name.")
    if isinstance(value, dict):
        for name, item in value.items():
            _check_numbers(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            _check_numbers(item, key)


def _check_angle_limits(spec: SystemSpec) -> None:
    for name in spec.angles:
        for limit in spec.state_limits.get(name, ()):
            if abs(limit) >= 15 and limit % 5 == 0:  # limits that count turns aren't round
                raise _degrees(f"The limit of {name!r}", limit)


def _check_goal(spec: SystemSpec, cost: GoalCost | None) -> None:
    if cost is None:
        return
    goal = {name: cost.goal.get(name, 0.0) for name in spec.states if cost.weights.get(name)}
    _check_state(spec, "goal", goal)
    if isinstance(cost, SaturatingCost):
        _check_angles(spec, "width", cost.width)
    for name, (low, high) in spec.actions.items():
        if not low <= cost.goal.get(name, low) <= high:
            raise InputError(f"The goal of {name!r} is outside its limits ({low:g}, {high:g}).")


def _check_learner(spec: SystemSpec, table: dict[str, Any]) -> None:
    first_exploration(table.get("exploration"), guided=False)
    as_count("seed", table.get("seed", 0), 0)
    as_count("horizon", table.get("horizon", 1))
    starts = Starts.read(spec, table.get("start"), table.get("start_spread"))
    if starts.states is not None:
        for state in np.atleast_2d(starts.states):
            _check_state(spec, "start", dict(zip(spec.states, state, strict=True)))
    if starts.spread is not None:
        _check_angles(spec, "start_spread", dict(zip(spec.states, starts.spread, strict=True)))


def _check_state(spec: SystemSpec, what: str, values: dict[str, float]) -> None:
    """Refuse values of some of the states that are in degrees, or outside the limits."""
    limits = {name: pair for name, pair in spec.state_limits.items() if name in values}
    turning = [name for name, (low, high) in limits.items() if 2 * math.pi <= high - low < math.inf]
    _check_angles(spec, what, {name: values[name] for name in values if name not in turning})
    state = np.array([values.get(name, 0.0) for name in spec.states])
    if broken := dataclasses.replace(spec, state_limits=limits, keep_out={}).broken_limit(state):
        raise InputError(f"The {what} is out of bounds: {broken}. Change the one or the other.")


def _check_angles(spec: SystemSpec, what: str, values: dict[str, float]) -> None:
    for name in spec.angles:
        if abs(values.get(name, 0.0)) > 6.3:  # a turn, rounded up
            raise _degrees(f"The {what} of {name!r}", values[name])


def _degrees(what: str, value: float) -> InputError:
    return InputError(
        f"{what} is {value:g}, which looks like degrees, but angles are in radians. "
        f"For {value:g}°, write {math.radians(value):.6g}."
    )


def _cost(spec: SystemSpec, table: dict[str, Any]) -> GoalCost | None:
    if not table:
        return None
    if ("width" in table) == ("weights" in table):
        raise InputError("[cost] needs either `width`, to saturate, or `weights`, to be quadratic.")
    return (SaturatingCost if "width" in table else QuadraticCost)(spec, **table)
