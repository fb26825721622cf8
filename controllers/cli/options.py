"""The options that several commands share."""

from typing import Annotated

import typer

Seed = Annotated[int, typer.Option(min=0, help="The random seed.")]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on the run in --out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")]
