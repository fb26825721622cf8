"""`mbrl learn`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

import controllers
import mbrl
from controllers.cli.folders import LEARNER, list_results
from controllers.cli.options import EnvId, Out, Overwrite, Resume, Seed
from controllers.cli.plants import CART_POLE, Filmed, frame_time, make_env
from controllers.cli.runs import earlier_run, how_to_resume, run_folder
from mbrl.core.errors import InputError

TRIALS, Q_TRIALS = 5, 40


class Method(StrEnum):
    pilco = "pilco"
    mpc = "mpc"
    table = "table"
    residual = "residual"


def learn(
    context: typer.Context,
    env: EnvId = CART_POLE,
    method: Annotated[
        Method,
        typer.Option(
            help="pilco learns a policy; mpc plans at every step; table and residual learn a "
            "Q-function. All but pilco take discrete actions."
        ),
    ] = Method.pilco,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Episodes on the plant, in all.",
            show_default=f"{TRIALS}, or {Q_TRIALS} for a Q-function",
        ),
    ] = None,
    seed: Seed = 0,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Learn to control a simulated plant, with plots and a GIF of the trials."""
    learner, settings = earlier_run(context, ["trials"], _implied)
    of_values = settings["method"] in (Method.table, Method.residual)
    settings["trials"] = settings["trials"] or (Q_TRIALS if of_values else TRIALS)

    with Filmed(make_env(settings["env"])) as plant:
        from controllers.cli.trial_files import clear, draw, record
        from mbrl.core.progress import progress_bar

        learner = learner or _learner(method, plant, seed)
        folder, dt = run_folder(context, settings, learner), frame_time(plant)
        if not resume:
            clear(folder)
        record(folder, learner, [], dt)
        try:
            with progress_bar(stdout=True):
                learner.learn(
                    plant,
                    max(settings["trials"] - len(learner.history), 0),
                    checkpoint=folder / LEARNER,
                    on_trial=lambda _: record(folder, learner, plant.frames, dt),
                )
        except KeyboardInterrupt:
            print(how_to_resume(context, learner, folder))
            raise typer.Exit(130) from None
    print("Drawing the pictures...", flush=True)
    draw(folder, learner, dt)
    list_results(folder)
    print(f"Replay the policy with: mbrl run {folder / LEARNER}")


def _learner(method: Method, env: Any, seed: int) -> Any:
    if method in (Method.table, Method.residual):
        return controllers.QLearner.from_env(env, q=method.value, seed=seed)
    if method == Method.mpc:
        return controllers.MPCLearner.from_env(env, seed=seed)
    if mbrl.spec_of(env).levels:
        raise InputError(
            "This environment is discrete, and pilco needs a continuous one. Use --method table, "
            "or residual; or mpc, if only the actions are discrete."
        )
    return controllers.PILCO.from_env(env, seed=seed)


def _implied(learner: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A learner can be carried on without its run's settings. Another command's can't."""
    methods: dict[str, str] = {"PILCO": Method.pilco, "MPCLearner": Method.mpc}
    method = methods.get(type(learner).__name__) or getattr(vars(learner).get("settings"), "q", "")
    return given | {"method": method, "seed": learner.seed} if method else {}
