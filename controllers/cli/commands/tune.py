"""`mbrl tune`."""

from pathlib import Path
from typing import Annotated

import typer

import mbrl
from controllers.cli import experiments as shared
from controllers.cli.folders import save_table
from controllers.cli.grid import space
from controllers.cli.options import EnvId
from controllers.cli.plants import CART_POLE
from mbrl.core.errors import check_names, import_extra


def tune(
    context: typer.Context,
    over: Annotated[
        list[str],
        typer.Option(help="A setting, with a range or choices: rate=1e-4..1e-2:log, size=64,128"),
    ],
    env_id: EnvId = CART_POLE,
    method: Annotated[str, typer.Option(help=f"{shared.METHODS}.")] = "pilco",
    env: shared.EnvKeywords = None,
    experiment: Annotated[
        str | None,
        typer.Option(help="Your own, as MODULE:NAME, in place of a method and an environment."),
    ] = None,
    column: Annotated[str, typer.Option(help="The figure to maximise.")] = "return",
    minimise: Annotated[bool, typer.Option("--minimise", help="Minimise it instead.")] = False,
    candidates: Annotated[int, typer.Option(min=1, help="How many settings to try.")] = 30,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each candidate.")] = 1,
    fresh_seeds: Annotated[
        int, typer.Option(min=1, help="Further runs of the winner, and of the defaults.")
    ] = 5,
    trials: shared.Trials = 5,
    steps: shared.Steps = None,
    episodes: shared.Episodes = 20,
    score: Annotated[
        str, typer.Option(help="A run's last figure, or the mean of all: last, mean.")
    ] = "last",
    prune: Annotated[bool, typer.Option(help="Stop runs that lag behind.")] = True,
    batch: Annotated[int, typer.Option(min=1, help="Candidates that run in parallel.")] = 4,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder. A search in it resumes.", show_default="runs/tune-N"),
    ] = None,
    jobs: shared.Jobs = -1,
    scheduler: shared.Scheduler = None,
) -> None:
    """Search for a method's best setting, and score it beside the defaults on fresh seeds."""
    from mbrl.studies.ranges import Range
    from mbrl.studies.tuning import SCORES

    import_extra("optuna", "tune")
    check_names("--score", [score], SCORES)
    searched = space(over)
    ranges = {name: Range.read(name, given) for name, given in searched.items()}
    if experiment:
        tuned = shared.own_experiment(experiment)
    else:
        tuned = shared.experiment_of(method, env_id, env, trials, steps, episodes)
        shared.check_budget([method], steps)
        # A mistake shows now, and not once for each candidate.
        tuned.check(**{name: axis.value(axis.high) for name, axis in ranges.items()})
    title = experiment or f"{method} on {env_id}"
    folder = shared.resumed_folder(context, out)
    print(f"Tuning {title}. If it stops, repeat the command with --out {folder}", flush=True)
    tuning = mbrl.tune(
        tuned,
        searched,
        column,
        candidates=candidates,
        seeds=seeds,
        fresh_seeds=fresh_seeds,
        against=None if experiment else {"default": {}},
        minimise=minimise,
        score=score,
        prune=prune,
        batch=batch,
        folder=folder / "runs",
        jobs=jobs,
        scheduler=scheduler,
    )
    save_table(folder / "candidates.csv", tuning.table)
    tuning.plot(folder / "candidates.png", title)
    states = ", ".join(f"{n} {state}" for state, n in tuning.table.state.value_counts().items())
    best = ", ".join(f"{name}={value!r}" for name, value in tuning.best.items())
    print(f"\nCandidates: {states}.\nThe best: {best}\nBelow, it runs on fresh seeds.")
    assert tuning.fresh is not None
    shared.show(tuning.fresh, folder, column, "total_steps" if steps else "trial", title)
    print(f"\nSaved candidates.csv, candidates.png and the fresh runs' results in {folder}")
    if tuning.fresh.failures:
        raise typer.Exit(1)
