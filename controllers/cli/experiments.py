"""What `mbrl study` and `mbrl tune` share: their options, their experiments and their folder."""

import functools
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import typer

import controllers
import mbrl
from controllers.cli.folders import as_text, lock, output_folder, save_table
from controllers.cli.grid import keywords
from controllers.cli.plants import allow_local_imports, make_env
from mbrl.core.errors import InputError, check_names, import_extra

if TYPE_CHECKING:
    from mbrl.studies import Baseline, LearningCurve, Study

LEARNERS = {"pilco": "PILCO", "mpc": "MPCLearner", "qlearning": "QLearner"}
BASELINES = "td3", "ppo", "sac", "dqn"
METHODS = ", ".join([*LEARNERS, *BASELINES])

EnvKeywords = Annotated[
    list[str] | None, typer.Option("--env", help="A keyword of the environment: observation=rgbd")
]
Trials = Annotated[int, typer.Option(min=1, help="Trials for each seed.")]
Steps = Annotated[
    int | None, typer.Option(min=1, help="A model-free method's budget, in place of --trials.")
]
Episodes = Annotated[int, typer.Option(min=1, help="Episodes in each test.")]
Jobs = Annotated[int, typer.Option(help="Local processes.", show_default="one a core")]
Scheduler = Annotated[str | None, typer.Option(help="A Dask scheduler's address.")]


def experiment_of(
    method: str, env_id: str, options: list[str] | None, trials: int, steps: int | None, tests: int
) -> "LearningCurve | Baseline":
    """The learning curve of a method, with `tests` episodes in each test."""
    check_names("--method", [method := method.lower()], [*LEARNERS, *BASELINES])
    make_env(env_id, **(constants := keywords(options or []))).close()
    env: Any = functools.partial(gym.make, env_id, **constants) if constants else env_id
    if method in LEARNERS:
        learner = getattr(controllers, LEARNERS[method])
        return mbrl.LearningCurve(learner.from_env, env, trials, tests)
    return mbrl.Baseline(method.upper(), env, None if steps else trials, tests, steps=steps)


def own_experiment(address: str) -> Any:
    """A user's experiment, from MODULE:NAME."""
    allow_local_imports()
    try:
        found = pkgutil.resolve_name(address)
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(f"Can't import the experiment {address!r}: {error}") from error
    if not callable(found):
        raise InputError(f"{address} is no experiment. Write MODULE:NAME, for a function.")
    return found


def check_budget(methods: list[str], steps: int | None) -> None:
    if steps and not {*map(str.lower, methods)} & {*BASELINES}:
        raise InputError(f"--steps is for {', '.join(BASELINES)}. The other methods take --trials.")


def resumed_folder(context: typer.Context, out: Path | None) -> Path:
    """A new folder, or one that holds runs already. A missing extra shows before it is made."""
    if context.params["scheduler"]:
        import_extra("distributed", "dask")
    if out and (out / "runs").is_dir():
        lock(context, out)
        return out
    return output_folder(context, out)


def show(results: "Study", folder: Path, column: str, by: str, title: str) -> None:
    """Print a study's summary, and save results.csv, summary.csv and any curves.png."""
    save_table(folder / "results.csv", results.table)
    summary = results.summary(column, by)
    save_table(folder / "summary.csv", summary)
    if by in summary:
        results.plot(folder / "curves.png", column, by, title)
        summary[by] = summary[by].map("{:.10g}".format)
    print(f"\nThe mean {column}, with its 95% interval:")
    print(as_text(summary))
