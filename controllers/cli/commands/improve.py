"""`mbrl improve`."""

from typing import Any

import typer

from controllers.cli.options import LearnerFolder
from controllers.cli.rig_folder import RigFolder


def improve(context: typer.Context, folder: LearnerFolder) -> None:
    """Learn from the logs added so far, and write the policy for the next trial."""
    files = RigFolder.claim(context, folder)
    improve_in(files, files.open()[1])


def improve_in(files: RigFolder, learner: Any) -> None:
    from controllers.pilco.plots import plot_forecast

    print(learner.improve(progress=True))
    files.save(learner, "improve")
    files.keep(files.next_file, f"trial-{len(learner.history) + 1}")
    files.keep(files.best_file, f"best-after-{len(learner.history)}")
    print(files.advice(learner.history), flush=True)  # the rig needn't wait for the picture
    if forecast := getattr(learner, "forecast", None):
        title = "The prediction for the next trial"
        plot_forecast(files.picture, learner.spec, forecast, title=title)
        cost = f"{forecast.cost[-1]:.4g} ± {forecast.spread[-1]:.2g}"
        print(f"The model expects the next trial to cost {cost}: see {files.picture}")
