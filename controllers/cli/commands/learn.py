"""`mbrl learn`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from controllers.cli.folders import contents, lock, output_folder
from controllers.cli.options import Overwrite, Resume
from controllers.cli.plants import CART_POLE, Filmed, frame_time, make_env
from mbrl.core.errors import InputError

TRIALS, Q_TRIALS = 5, 40


class Method(StrEnum):
    pilco = "pilco"
    mpc = "mpc"
    table = "table"
    residual = "residual"


def learn(
    context: typer.Context,
    env_id: Annotated[
        str | None,
        typer.Argument(
            help="A gymnasium id, or module:id if a module registers it.",
            show_default="the cart-pole",
        ),
    ] = None,
    method: Annotated[
        Method | None,
        typer.Option(
            help="pilco learns a policy; mpc plans at every step; table and residual learn a "
            "Q-function. All but pilco take discrete actions.",
            show_default="pilco",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Episodes on the plant, in all.",
            show_default=f"{TRIALS}, or {Q_TRIALS} for a Q-function",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="The random seed.", show_default="0")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.", show_default="runs/learn-N")
    ] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Learn to control an environment, and save that with its history, plots and a GIF."""
    from controllers import load
    from controllers.cli.run_folder import RunFolder
    from mbrl.core.progress import progress_bar

    if resume:
        if out is None or overwrite:
            raise InputError("--resume needs the run's folder as --out, and no --overwrite.")
        folder = RunFolder(out)
        if out.is_dir():
            lock(context, out)
        learner, before = load(folder.learner_file), folder.settings()
        for what, now, then in [
            ("environment", env_id, before.get("env")),
            ("method", method, _method_of(learner)),
            ("seed", seed, learner.seed),
        ]:
            if None not in (now, then) and now != then:
                raise InputError(f"The run in {out} has the {what} {then}, not {now}.")
        env_id, trials = env_id or before.get("env"), trials or before.get("trials")
    elif out is not None and RunFolder(out).learner_file.exists() and not overwrite:
        raise InputError(
            f"{out} holds an earlier run. Pass --resume to carry it on, --overwrite to replace "
            "it, or another --out."
        )
    env_id = env_id or CART_POLE
    trials = trials or (Q_TRIALS if method in (Method.table, Method.residual) else TRIALS)

    with Filmed(make_env(env_id)) as env:
        if not resume:
            learner = _learner(method or Method.pilco, env, seed or 0)
            folder = RunFolder(output_folder(context, out, "learn", overwrite=overwrite))
            folder.clear()
            folder.keep_explorer(learner)
        folder.remember(env=env_id, trials=trials)
        print(f"Learning on {env_id}, in {folder.path}", flush=True)
        try:
            with progress_bar(stdout=True):
                learner.learn(
                    env,
                    max(trials - len(learner.history), 0),
                    checkpoint=folder.learner_file,
                    on_trial=lambda _: folder.record(learner, env.frames, frame_time(env)),
                )
        except KeyboardInterrupt:
            print(f"Stopped. Carry on with: mbrl learn --resume --out {folder.path}")
            raise typer.Exit(130) from None
    print("Drawing the pictures...", flush=True)
    folder.draw(learner, frame_time(env))
    print(
        *(f"  {file}" for file in contents(folder.path) if file.suffix not in ("", ".json")),
        sep="\n",
    )
    print(f"Replay the policy with: mbrl run {folder.learner_file}")


def _learner(method: Method, env: Any, seed: int) -> Any:
    from controllers import PILCO, MPCLearner, QLearner
    from mbrl import spec_of

    if method in (Method.table, Method.residual):
        return QLearner.from_env(env, q=method.value, seed=seed)
    if method == Method.pilco and spec_of(env).levels:
        raise InputError(
            "This environment is discrete, and pilco needs a continuous one. Use --method table, "
            "or residual; or mpc, if only the actions are discrete."
        )
    return (MPCLearner if method == Method.mpc else PILCO).from_env(env, seed=seed)


def _method_of(learner: Any) -> str:
    from controllers import PILCO, QLearner

    if isinstance(learner, QLearner):
        return learner.settings.q
    return Method.pilco if isinstance(learner, PILCO) else Method.mpc
