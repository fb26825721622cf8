"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

EnvId = Annotated[
    str, typer.Argument(help="A gymnasium id, or MODULE:ID if a module registers it.")
]
GoalEnvId = Annotated[
    str, typer.Argument(help='A gymnasium id, with observations {"image", "goal"}.')
]
Logs = Annotated[
    list[Path],
    typer.Argument(
        help="Logs or bags. For one recording in several files, write encoder.csv+command.csv."
    ),
]
LearnerFolder = Annotated[Path, typer.Argument(help="A learner's folder, from `mbrl new`.")]

Device = Annotated[str, typer.Option(help="Where the networks run, such as cuda.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed.")]
Out = Annotated[
    Path | None, typer.Option(help="The folder for the results.", show_default="a new one in runs/")
]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on the run in --out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the results in --out.")]
