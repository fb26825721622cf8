"""`mbrl improve`."""

from pathlib import Path
from typing import Annotated

import typer


def improve(
    folder: Annotated[Path, typer.Argument(help="A learner's folder, from `mbrl new`.")],
) -> None:
    """Learn from the logs added so far, and write the policy for the next trial."""
    from controllers.cli.rig_folder import RigFolder
    from controllers.pilco.plots import plot_forecast

    files = RigFolder(folder)
    _, learner = files.open()
    print(learner.improve(progress=True))
    files.save(learner)
    assert learner.forecast is not None
    picture = folder / "prediction.png"
    plot_forecast(
        picture, learner.spec, learner.forecast, title="The prediction for the next trial"
    )
    cost, spread = learner.forecast.cost[-1], learner.forecast.spread[-1]
    print(f"The model expects the next trial to cost {cost:.4g} ± {spread:.2g}: see {picture}")
    print(f"Run {files.next_file} on the rig. Then: mbrl add {folder} LOG")
