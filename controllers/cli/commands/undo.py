"""`mbrl undo`."""

from pathlib import Path
from typing import Annotated

import typer


def undo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="A learner's folder, from `mbrl new`.")],
) -> None:
    """Take back the last `add` or `improve`. Repeat it to go further back."""
    from controllers.cli.rig_folder import RigFolder

    files = RigFolder(folder)
    files.claim(context)
    command, learner = files.undo()
    count = len(learner.episodes)
    print(f"Took back `mbrl {command}`. The learner has {count} episode{'s' * (count != 1)}.")
    print(files.advice(learner))
