"""The names, arguments and command options that the manual of 0.1.0 showed are still there."""

import inspect
import pkgutil
from pathlib import Path

import typer.main

from controllers.cli.app import app

LINES = (Path(__file__).parent / "reference" / "names_0_1_0.txt").read_text().splitlines()


def complaint(line):
    """Why a call such as `mbrl.evaluate(env, policy, *, seed)` no longer binds, or None."""
    name, _, arguments = line.rstrip(")").partition("(")
    try:
        thing = pkgutil.resolve_name(name)
        if arguments:
            signature = inspect.signature(thing)
            keywords = [word for word in arguments.split(", ") if word != "*"]
            signature.bind_partial(**dict.fromkeys(keywords))
            ordered = arguments.partition("*")[0].replace(",", " ").split()
            this = ["self"] if "self" in signature.parameters else []
            signature.bind_partial(*this, *ordered)
            if (now := [*signature.parameters][len(this) :][: len(ordered)]) != ordered:
                return f"{line}: its arguments begin {now}"
    except (ImportError, AttributeError, TypeError) as error:
        return f"{line}: {error}"
    return None


def test_names_and_arguments():
    calls = [line for line in LINES if not line.startswith(("mbrl ", "#"))]
    assert [*filter(None, map(complaint, calls))] == []


def test_commands_and_options():
    commands = typer.main.get_command(app).commands
    for _, name, *options in (line.split() for line in LINES if line.startswith("mbrl ")):
        assert set(options) <= {option for p in commands[name].params for option in p.opts}
