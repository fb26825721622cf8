"""How a command line names a recording that is in several files."""

import os
from pathlib import Path

LOGS = "Logs or bags. For one recording in several files, write encoder.csv+command.csv."


def files_of(log: Path) -> list[Path]:
    """a.csv+b.csv is two files. A plus that is part of a file's name stays there."""
    if os.path.exists(log):  # noqa: PTH110  Path.exists raises on a name that is too long
        return [log]
    text = str(log)
    for place in (i for i, letter in enumerate(text) if letter == "+"):
        if place and (first := Path(text[:place])).exists():
            return [first, *files_of(Path(text[place + 1 :]))]
    return [log]
