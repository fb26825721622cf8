"""`mbrl grasp`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from controllers.cli.folders import (
    list_results,
    save_table,
)
from controllers.cli.options import Device, EnvId, Out, Overwrite, Resume, Seed
from controllers.cli.plants import make_env
from controllers.cli.runs import earlier_run, learn_in_blocks, run_folder


class Adversary(StrEnum):
    none = "none"
    random = "random"
    learned = "learned"
    person = "person"


def grasp(
    context: typer.Context,
    env: EnvId = "mbrl/Grasping-v0",
    adversary: Annotated[
        Adversary, typer.Option(help="Who pushes. A person does it with keys, in a window.")
    ] = Adversary.learned,
    attempts: Annotated[
        int, typer.Option(min=1, help="Grasps in all, pretraining included.")
    ] = 600,
    pretraining: Annotated[int, typer.Option(min=0, help="Random grasps, with no push.")] = 100,
    alpha: Annotated[float, typer.Option(help="The penalty for a lost object, from 0 to 1.")] = 1.0,
    tests: Annotated[
        int, typer.Option(min=0, help="Test grasps, under pushes in new directions.")
    ] = 200,
    device: Device = "cpu",
    seed: Seed = 0,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    replay: Annotated[
        Path | None, typer.Option(help="A run's folder: repeat it, with the pushes it recorded.")
    ] = None,
) -> None:
    """Learn to grasp against an adversary that pushes the object, and test the grasps."""
    learner, settings = earlier_run(context, free=("attempts", "tests"))

    from controllers.grasping import GraspLearner, evaluate_grasps
    from controllers.grasping.plots import plot_attempts
    from mbrl import Window, history_table
    from mbrl.core.progress import progress_bar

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
        status = learn_in_blocks(context, learner, shown, settings["attempts"], folder, summary)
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
    list_results(folder)
    raise typer.Exit(status)
