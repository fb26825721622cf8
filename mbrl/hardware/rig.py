"""A rig's description in a TOML file: its spec, its cost, and how its logs are written."""

import dataclasses
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mbrl.costs import GoalCost, QuadraticCost, SaturatingCost
from mbrl.errors import InputError, check_names
from mbrl.logs.reading import Log, read_log
from mbrl.spec import SystemSpec
from mbrl.storage import PathLike

_SPEC = [field.name for field in dataclasses.fields(SystemSpec) if field.init]
_TABLES = {
    "cost": ["goal", "width", "weights"],
    "log": ["time", "columns", "units", "encoding"],
    "learner": ["seed", "exploration", "horizon", "start", "start_spread", "network"],
}
_BY_NAME = "actions", "velocities", "state_limits", "goal", "weights", "columns", "units"


@dataclass(frozen=True)
class Rig:
    """What a rig.toml says. `log` and `learner` are keyword arguments of `read_log` and `PILCO`."""

    spec: SystemSpec
    cost: GoalCost | None
    log: dict[str, Any]
    learner: dict[str, Any]

    def read_log(self, path: PathLike) -> Log:
        return read_log(path, self.spec, **self.log)


def read_rig(path: PathLike) -> Rig:
    """The rig that a TOML file describes. Its top-level keys are the arguments of `SystemSpec`."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        _check_table("the file", settings, [*_SPEC, *_TABLES])
        cost, log, learner = tables = [settings.pop(name, {}) for name in _TABLES]
        for (name, keys), table in zip(_TABLES.items(), tables, strict=True):
            _check_table(f"[{name}]", table, keys)
        if missing := [key for key in ("states", "actions", "dt") if key not in settings]:
            raise InputError(f"`{missing[0]}` is missing. Plain keys go above the first [table].")
        spec = SystemSpec(**settings)
        return Rig(spec, _cost(spec, cost), log, learner)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} isn't UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error


def _check_table(what: str, table: object, keys: Collection[str]) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{what} must be a table.")
    check_names(what, table, keys)
    for key in table.keys() & _BY_NAME:
        if not isinstance(table[key], dict):
            raise InputError(f"`{key}` must be a table by name, like {key} = {{ name = ... }}.")


def _cost(spec: SystemSpec, table: dict[str, Any]) -> GoalCost | None:
    if not table:
        return None
    if ("width" in table) == ("weights" in table):
        raise InputError("[cost] needs either `width`, to saturate, or `weights`, to be quadratic.")
    return (SaturatingCost if "width" in table else QuadraticCost)(spec, **table)
