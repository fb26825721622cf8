"""`mbrl study`."""

from pathlib import Path
from typing import Annotated

import typer

import mbrl
from controllers.cli import experiments as shared
from controllers.cli.grid import grid
from controllers.cli.options import EnvId
from controllers.cli.plants import CART_POLE


def study(
    context: typer.Context,
    env_id: EnvId = CART_POLE,
    method: Annotated[
        list[str] | None,
        typer.Option(help=f"{shared.METHODS}. Repeat it to compare.", show_default="pilco"),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(help="A setting of the method and its values: exploration=0.3,0.7"),
    ] = None,
    env: shared.EnvKeywords = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds.")] = 10,
    trials: shared.Trials = 5,
    steps: shared.Steps = None,
    episodes: shared.Episodes = 20,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder. A study in it resumes.", show_default="runs/study-N"),
    ] = None,
    jobs: shared.Jobs = -1,
    scheduler: shared.Scheduler = None,
) -> None:
    """Compare methods or settings over many seeds, in a table and curves with intervals."""
    methods, settings = method or ["pilco"], grid(vary) if vary else None
    experiments = {
        m: shared.experiment_of(m, env_id, env, trials, steps, episodes) for m in methods
    }
    shared.check_budget(methods, steps)
    for experiment in experiments.values():  # a mistake shows now, and not once for each seed
        for setting in (settings or {"": {}}).values():
            experiment.check(**setting)
    folder = shared.resumed_folder(context, out)
    print(f"Studying {env_id}. If it stops, repeat the command with --out {folder}", flush=True)
    results = mbrl.study(
        experiments if method else experiments["pilco"],
        seeds,
        settings,
        folder=folder / "runs",
        jobs=jobs,
        scheduler=scheduler,
    )
    column = "success" if "success" in results.table else "return"
    shared.show(results, folder, column, "total_steps" if steps else "trial", env_id)
    print(f"\nSaved results.csv, summary.csv and curves.png in {folder}")
    if results.failures:
        raise typer.Exit(1)
