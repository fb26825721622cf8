"""`mbrl undo`."""

import typer

from controllers.cli.options import LearnerFolder
from controllers.cli.rig_folder import RigFolder


def undo(context: typer.Context, folder: LearnerFolder) -> None:
    """Take back the last `add` or `improve`. Repeat it to go further back."""
    files = RigFolder.claim(context, folder)
    command, history = files.undo()
    count = len(history)
    print(f"Took back `mbrl {command}`. The learner has {count} episode{'s' * (count != 1)}.")
    print(files.advice(history))
