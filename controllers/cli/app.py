"""The entry point: gathers the commands, and turns expected errors into one line."""

import importlib
import sys

import typer

from controllers.cli import commands
from mbrl.core.errors import Error

JOBS = {
    "Learn on a simulator": ["learn", "run", "curriculum"],
    "Learn on my rig": ["new", "add", "improve", "undo"],
    "Model my logs": ["inspect", "fit"],
    "Move a skill to another robot": ["transfer"],
    "Servo and teach by camera": ["servo", "imagine", "imitate", "play", "grasp"],
    "Compare and tune": ["study", "tune"],
    "Deploy": ["export"],
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Model-based control with learned dynamics: few trials, short waits, no tuning."""


for _job, _names in JOBS.items():
    for _name in _names:
        _module = importlib.import_module(f"{commands.__name__}.{_name}")
        app.command(rich_help_panel=_job)(getattr(_module, _name))


def main() -> None:
    try:
        app()
    except (Error, OSError) as error:
        sys.exit(f"Error: {error}")
