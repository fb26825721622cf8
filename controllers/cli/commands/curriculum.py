"""`mbrl curriculum`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import controllers
import mbrl
from controllers.cli.folders import (
    list_results,
    save_history,
)
from controllers.cli.options import EnvId, Out, Overwrite, Resume, Seed
from controllers.cli.plants import make_env
from controllers.cli.runs import earlier_run, learn_in_blocks, run_folder
from mbrl.core.errors import InputError


class Teacher(StrEnum):
    progress = "progress"
    schedule = "schedule"
    uniform = "uniform"
    person = "person"


class Method(StrEnum):
    q = "q"
    pilco = "pilco"
    mpc = "mpc"


def curriculum(
    context: typer.Context,
    env: EnvId = "mbrl/Maze-v0",
    teacher: Annotated[
        Teacher,
        typer.Option(
            help="What sets the level. The schedule rises over the first half of the trials. A "
            "person has a slider, in a window."
        ),
    ] = Teacher.progress,
    method: Annotated[Method, typer.Option(help="q is model-free Q-learning.")] = Method.q,
    trials: Annotated[int, typer.Option(min=1, help="Episodes on the plant, in all.")] = 100,
    attribute: Annotated[
        str | None,
        typer.Option(
            help="The environment's attribute that sets the level.", show_default="difficulty"
        ),
    ] = None,
    option: Annotated[
        str | None, typer.Option(help="An option of `reset` that sets the level instead.")
    ] = None,
    span: Annotated[
        tuple[str, str],
        typer.Option(help="The easiest and the hardest level. Whole numbers stay whole."),
    ] = ("0.0", "1.0"),
    tests: Annotated[int, typer.Option(min=0, help="Test episodes, at full difficulty.")] = 20,
    seed: Seed = 0,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    replay: Annotated[
        Path | None, typer.Option(help="A run's folder: repeat it, at the levels it recorded.")
    ] = None,
) -> None:
    """Learn from easy versions of a task up to the full one, and test on that."""
    learner, settings = earlier_run(context, free=("trials", "tests"))
    if replay:
        settings["levels"] = [trial.details["difficulty"] for trial in learner.history]
        settings["trials"] = min(settings["trials"], len(learner.history))
    elif settings["teacher"] == "schedule" and not resume:
        settings["levels"] = np.linspace(0, 1, max(trials // 2, 2)).tolist()
    chosen = settings.get("levels", settings["teacher"])
    ways = {key: settings[key] for key in ("attribute", "option", "seed")}
    ways["span"] = tuple(map(_number, settings["span"]))

    with make_env(settings["env"]) as plant:
        from mbrl.learner.teachers.levels import lesson_curves
        from mbrl.learner.teachers.window import draw_curves
        from mbrl.pictures import figure

        hardest = mbrl.Curriculum(plant, **ways)
        if not resume:
            makers: dict[str, Any] = {
                "q": lambda env, seed: controllers.QLearner.from_env(env, imagine=False, seed=seed),
                "pilco": controllers.PILCO.from_env,
                "mpc": controllers.MPCLearner.from_env,
            }
            learner = makers[settings["method"]](plant, seed=settings["seed"])
        taught = mbrl.Curriculum(
            mbrl.Window(plant) if chosen == "person" else plant, chosen, **ways
        )
        taught.follow(learner)

        def summary(first: int) -> str:
            means = mbrl.history_table(learner.history[first:]).filter(["solved", "score"]).mean()
            figures = "".join(f", {name} {mean:.3g}" for name, mean in means.items())
            return f"now at level {taught.levels[-1]:.2f}{figures}"

        folder = run_folder(context, settings, learner)
        status = learn_in_blocks(context, learner, taught, settings["trials"], folder, summary)
        save_history(folder, learner.history)
        with figure(folder / "curriculum.png") as canvas:
            draw_curves(canvas.subplots(), lesson_curves(taught.lessons))
        if settings["tests"] and learner.history and not status:
            scores = mbrl.evaluate(hardest, learner.policy, settings["tests"], learner.seed)
            figures = ", ".join(f"{name} {value:.3g}" for name, value in scores.items())
            print(f"In {settings['tests']} new episodes at full difficulty: {figures}")
    list_results(folder)
    raise typer.Exit(status)


def _number(text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise InputError(f"--span takes two numbers, not {text!r}.") from None
