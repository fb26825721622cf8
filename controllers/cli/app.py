"""The entry point: gathers the commands, and turns expected errors into one line."""

import atexit
import gc
import importlib
import sys

import typer

from controllers.cli import commands
from mbrl.core.errors import Error

JOBS = {
    "Learn on my rig, or on a simulator": ["new", "add", "improve", "undo", "learn", "curriculum"],
    "Model my logs": ["inspect", "fit"],
    "Move a skill to another robot": ["transfer"],
    "Servo and teach by camera": ["servo", "imagine", "imitate", "play", "grasp"],
    "Compare and tune": ["study", "tune"],
    "Deploy": ["run", "export"],
}
LIMITS = (
    "Control with limits: MPC and SafetyFilter are set up in Python. `mbrl learn --method mpc` "
    "learns with MPC, and `mbrl export` writes either as C."
)

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, epilog=LIMITS
)


@app.callback()
def _describe() -> None:
    """Model-based control with learned dynamics: few trials, short waits, no tuning."""


for _job, _names in JOBS.items():
    for _name in _names:
        _module = importlib.import_module(f"{commands.__name__}.{_name}")
        app.command(rich_help_panel=_job)(getattr(_module, _name))


def main() -> None:
    # The libraries' million objects live to the end, so searching them for cycles only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (Error, OSError) as error:
        sys.exit(f"Error: {error}")
