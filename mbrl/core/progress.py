"""Progress on a terminal, for work that takes more than a moment."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def progress_bar(show: bool = True, *, stdout: bool = False) -> Iterator[None]:
    """Show what the enclosed work passes to `report` and `say`, by default on standard error."""
    if not show or _display.get() is not None:
        yield
        return
    console = Console(stderr=not stdout)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    with bar:
        bar.add_task("", total=1.0)
        token = _display.set(bar)
        try:
            yield
        finally:
            _display.reset(token)


def report(stage: str, done: float = 0.0) -> None:
    """Name the work under way, of which the share `done` is finished."""
    if (bar := _display.get()) is not None:
        bar.update(bar.task_ids[0], description=stage, completed=min(done, 0.999))


def say(line: object) -> None:
    """Print a line that stays, above the bar."""
    if (bar := _display.get()) is not None:
        bar.console.print(str(line), markup=False, highlight=False, soft_wrap=True)


@contextmanager
def silence() -> Iterator[None]:
    """Keep the enclosed work's reports off a bar that belongs to a larger job."""
    token = _display.set(None)
    try:
        yield
    finally:
        _display.reset(token)
