"""`mbrl grasp`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from controllers.cli.coached_run import earlier_run, learn_in_blocks, run_folder
from controllers.cli.folders import contents, save_table
from controllers.cli.options import Overwrite, Resume, Seed
from controllers.cli.plants import make_env


class Adversary(StrEnum):
    none = "none"
    random = "random"
    learned = "learned"
    person = "person"


def grasp(
    context: typer.Context,
    env: Annotated[str, typer.Argument(help="A gymnasium id.")] = "mbrl/Grasping-v0",
    adversary: Annotated[
        Adversary, typer.Option(help="Who pushes. A person does it with keys, in a window.")
    ] = Adversary.learned,
    attempts: Annotated[int, typer.Option(min=1, help="In all, pretraining included.")] = 600,
    pretraining: Annotated[int, typer.Option(min=0, help="Random grasps, with no push.")] = 100,
    alpha: Annotated[float, typer.Option(help="The penalty for a lost object, to 1.")] = 1.0,
    tests: Annotated[int, typer.Option(min=0, help="Attempts under pushes of new kinds.")] = 200,
    device: Annotated[str, typer.Option(help="Where the networks run.")] = "cpu",
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.", show_default="runs/grasp-N")
    ] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    replay: Annotated[
        Path | None, typer.Option(help="A run's folder: repeat it, with the pushes it recorded.")
    ] = None,
) -> None:
    """Learn to grasp against an adversary, test it, and plot successes and pushes over time."""
    from controllers.grasping import GraspLearner, evaluate_grasps
    from controllers.grasping.plots import plot_attempts
    from mbrl import Window, history_table
    from mbrl.core.progress import progress_bar

    learner, settings = earlier_run(context, free=("attempts", "tests"))
    with make_env(settings["env"]) as plant:
        if not resume:
            own = {key: settings[key] for key in ("alpha", "pretraining", "device", "seed")}
            if replay:
                settings["attempts"] = min(settings["attempts"], len(learner.history))
            pusher = learner.pushes if replay else settings["adversary"]
            learner = GraspLearner.from_env(plant, adversary=pusher, **own)

        def summary(first: int) -> str:
            counts = history_table(learner.history[first:])[["lifted", "pushed", "lost"]].sum()
            return ", ".join(f"{count:.0f} {name}" for name, count in counts.items())

        shown = Window(plant) if learner.adversary == "person" else plant
        folder = run_folder(context, settings, learner)
        status = learn_in_blocks(learner, shown, settings["attempts"], folder, summary)
        save_table(
            folder / "history.csv", history_table(learner.history).assign(push=learner.pushes)
        )
        plot_attempts(folder / "attempts.png", learner)
        if settings["tests"] and len(learner.history) >= settings["attempts"]:
            with progress_bar(stdout=True):
                scores = evaluate_grasps(plant, learner.policy, settings["tests"], learner.seed)
            print(
                f"In {settings['tests']} new attempts, pushed in directions that no training used: "
                f"{scores['lifted']:.1%} lifted, and {scores['failed']:.1%} failed to lift or hold."
            )
    print(*(f"  {file}" for file in contents(folder) if file.suffix != ".json"), sep="\n")
    raise typer.Exit(status)
