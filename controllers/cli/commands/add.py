"""`mbrl add`."""

from pathlib import Path
from typing import Annotated

import typer

from mbrl.errors import InputError


def add(
    folder: Annotated[Path, typer.Argument(help="A learner's folder, from `mbrl new`.")],
    logs: Annotated[list[Path], typer.Argument(help="CSV, TSV or NPZ files.")],
) -> None:
    """Add a rig's logs to a learner. If one is refused, none is added."""
    import numpy as np

    from controllers.cli.rig_folder import RigFolder

    files = RigFolder(folder)
    rig, learner = files.open()
    for path in logs:
        log = rig.read_log(path)
        for episode in learner.episodes:
            if np.array_equal(episode.observations, log[0].observations):
                raise InputError(f"{path} has been added before. Twice, it would count as proof.")
        learner.add(log)
        print(log)
    files.save(learner)
    print(f"The learner has {len(learner.episodes)} in all. Next: mbrl improve {folder}")
