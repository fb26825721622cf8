"""`mbrl new`."""

from pathlib import Path
from typing import Annotated

import typer

import controllers
import mbrl
from controllers.cli.folders import contents, output_folder
from controllers.cli.rig_folder import RigFolder
from mbrl.core.errors import InputError


def new(
    context: typer.Context,
    spec: Annotated[Path, typer.Argument(help="The rig's TOML file, with a cost in it.")],
    out: Annotated[
        Path | None, typer.Option(help="The learner's folder.", show_default="runs/rig-N")
    ] = None,
) -> None:
    """Make a learner for a real rig, and the policy for its first trial.

    The learner is PILCO, or MPCLearner if the file gives an action `levels`.
    """
    if out is not None and contents(out):
        raise InputError(f"{out} already holds files. Choose another --out.")
    rig = mbrl.read_rig(spec)
    if rig.cost is None:
        raise InputError(f"{spec} has no [cost], so there is nothing to learn. Add one.")
    method = controllers.MPCLearner if rig.spec.levels else controllers.PILCO
    learner = method(rig.spec, rig.cost, **rig.learner)
    folder = RigFolder(output_folder(context, out, name="rig"))
    folder.rig_file.write_bytes(spec.read_bytes())
    if rig.urdf:
        (folder.path / rig.urdf.name).write_bytes(rig.urdf.read_bytes())
    folder.save(learner, "new")
    folder.keep(folder.next_file, "trial-1")
    print(folder.advice([]))
