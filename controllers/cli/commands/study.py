"""`mbrl study`."""

from pathlib import Path
from typing import Annotated

import typer

from controllers.cli.folders import lock, output_folder, save_table
from controllers.cli.grid import grid
from controllers.cli.plants import CART_POLE, make_env
from mbrl.core.errors import InputError


def study(
    context: typer.Context,
    env_id: Annotated[str, typer.Argument(help="A gymnasium id.")] = CART_POLE,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds.")] = 10,
    trials: Annotated[int, typer.Option(min=1, help="Trials for each seed.")] = 5,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes after each trial.")] = 20,
    vary: Annotated[
        list[str] | None,
        typer.Option(help="A setting of PILCO and its values: exploration=0.3,0.7"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder. A study in it resumes.", show_default="runs/study-N"),
    ] = None,
    jobs: Annotated[int, typer.Option(help="Local processes.", show_default="one a core")] = -1,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
) -> None:
    """Run PILCO over many seeds and settings, and give a table and curves with intervals."""
    import mbrl
    from controllers import PILCO

    settings = grid(vary or [])
    with make_env(env_id) as env:
        for label, setting in settings.items():  # a mistake shows now, and not once for each seed
            try:
                PILCO.from_env(env, **setting)
            except TypeError as error:
                raise InputError(f"PILCO can't take {label}: {error}") from error
    if out and (out / "runs").is_dir():
        lock(context, folder := out)
    else:
        folder = output_folder(context, out, "study")
    experiment = mbrl.LearningCurve(PILCO.from_env, env_id, trials, episodes)
    print(f"Studying {env_id}. If it stops, repeat the command with --out {folder}", flush=True)
    results = mbrl.study(
        experiment, seeds, settings, folder=folder / "runs", jobs=jobs, scheduler=scheduler
    )

    save_table(folder / "results.csv", results.table)
    column = "success" if "success" in results.table else "return"
    summary = results.summary(column)
    save_table(folder / "summary.csv", summary)
    results.plot(folder / "curves.png", column, title=env_id)
    print(f"\n{column.capitalize()} after each trial, with its 95% interval:")
    print(summary.to_string(index=False, float_format="{:.3g}".format))
    print(f"\nSaved results.csv, summary.csv and curves.png in {folder}")
    if results.failures:
        raise typer.Exit(1)
