"""How a run shows its rows while it is under way, so that whoever watches can stop it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Row = Mapping[str, Any]
_watcher: ContextVar[Callable[[Row], None] | None] = ContextVar("watcher", default=None)


def milestone(row: Row) -> None:
    """Show a finished row to the watcher, if there is one. It may end the run by raising."""
    if (watcher := _watcher.get()) is not None:
        watcher(row)


@contextmanager
def watching(watcher: Callable[[Row], None] | None) -> Iterator[None]:
    """Call `watcher` with each row that the enclosed work passes to `milestone`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
