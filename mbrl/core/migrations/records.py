"""Saved objects as plain records, and the register of steps that bring them up to date."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Record:
    """A saved object before it is built. `state` holds values, arrays, tensors and `Record`s."""

    kind: str
    state: dict[str, Any]

    def rename(self, **new_names: str) -> None:
        """Give these entries of the state their new names: `old="new"`."""
        self.state = {new_names.get(name, name): value for name, value in self.state.items()}


Step = Callable[[Record], None]
_steps: dict[tuple[int, str], list[Step]] = defaultdict(list)


def migration(version: int, *kinds: str) -> Callable[[Step], Step]:
    """Register a step that edits records of these `kinds` from format `version` to the next.

    It may change a record's kind too. The records inside it have been migrated already.
    """

    def register(step: Step) -> Step:
        for kind in kinds:
            _steps[version, kind].append(step)
        return step

    return register


def migrate(value: Any, version: int) -> None:
    """Take every record in `value` from format `version` to the next, in place."""
    if isinstance(value, Record):
        migrate(value.state, version)
        for step in _steps.get((version, value.kind), ()):
            step(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            migrate(item, version)
