"""`mbrl improve`."""

from pathlib import Path
from typing import Annotated

import typer


def improve(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="A learner's folder, from `mbrl new`.")],
) -> None:
    """Learn from the logs added so far, and write the policy for the next trial."""
    from controllers.cli.rig_folder import RigFolder

    files = RigFolder(folder)
    files.claim(context)
    _, learner = files.open()
    print(learner.improve(progress=True))
    files.save(learner, "improve")
    files.keep(files.next_file, f"trial-{len(learner.history) + 1}")
    files.keep(files.best_file, f"best-after-{len(learner.history)}")
    files.draw(learner)
    assert learner.forecast is not None
    cost, spread = learner.forecast.cost[-1], learner.forecast.spread[-1]
    print(
        f"The model expects the next trial to cost {cost:.4g} ± {spread:.2g}: see {files.picture}"
    )
    print(files.advice(learner))
