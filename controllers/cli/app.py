"""The entry point: gathers the commands, and turns expected errors into one line."""

import importlib
import pkgutil
import sys

import typer

from controllers.cli import commands
from mbrl.core.errors import Error

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Model-based control with learned dynamics: few trials, short waits, no tuning."""


for _module in pkgutil.iter_modules(commands.__path__):
    app.command()(
        getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name)
    )


def main() -> None:
    try:
        app()
    except (Error, OSError) as error:
        sys.exit(f"Error: {error}")
