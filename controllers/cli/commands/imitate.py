"""`mbrl imitate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from controllers.cli.commands.imagine import NETWORK, imagine
from controllers.cli.folders import (
    as_text,
    list_results,
    output_folder,
    save_table,
)
from controllers.cli.inputs import read_demonstration
from controllers.cli.options import Out, Overwrite, Seed
from controllers.cli.plants import frame_time, make_env
from mbrl.core.errors import InputError

YOURS, SIMULATED = "Your own demonstration", "The simulated table"


def imitate(
    context: typer.Context,
    recording: Annotated[
        Path | None,
        typer.Argument(
            help="A saved Episode, or an .npz file of `images` and `actions`.",
            show_default="a script's, on the simulated table",
        ),
    ] = None,
    network: Annotated[
        Path | None,
        typer.Option(
            help="The pose network, from `mbrl imagine`.",
            show_default=f"{NETWORK}, trained if missing",
        ),
    ] = None,
    dt: Annotated[
        float | None, typer.Option(help="Seconds in a step.", rich_help_panel=YOURS)
    ] = None,
    actions: Annotated[
        str | None,
        typer.Option(help="The actions' names, such as x,y,z,yaw,grip.", rich_help_panel=YOURS),
    ] = None,
    env_id: Annotated[
        str | None,
        typer.Option("--env", help="A gymnasium id to test on.", rich_help_panel=YOURS),
    ] = None,
    size: Annotated[
        float, typer.Option(help="The object's rough length, in metres.", rich_help_panel=YOURS)
    ] = 0.08,
    target: Annotated[
        tuple[float, float] | None,
        typer.Option(
            help="The object's x and y, as shares of the first image.",
            show_default="what the hand descends on",
            rich_help_panel=YOURS,
        ),
    ] = None,
    area: Annotated[
        float,
        typer.Option(help="The side of the square to search, in metres.", rich_help_panel=YOURS),
    ] = 0.36,
    task: Annotated[
        str, typer.Option(help="grasp, place or insert.", rich_help_panel=SIMULATED)
    ] = "grasp",
    item: Annotated[
        int, typer.Option(min=0, help="The object's number.", rich_help_panel=SIMULATED)
    ] = 0,
    world: Annotated[
        str, typer.Option(help="simple, development or test.", rich_help_panel=SIMULATED)
    ] = "simple",
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for each policy.")] = 5,
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a policy from one demonstration, and try it where the object has moved."""
    if recording is None and env_id is not None:
        raise InputError("--env needs a demonstration that was recorded on it.")

    from controllers.imitation import Demonstration, ImitationPolicy
    from controllers.imitation.film import plot_keyframes
    from mbrl.core.progress import progress_bar, report, say
    from mbrl.learner.environment.spaces import action_space

    with ExitStack() as stack:
        env, named = None, actions and [name.strip() for name in actions.split(",")]
        if recording is None or env_id is not None:
            scene = {} if env_id else {"task": task, "item": item, "world": world}
            env = stack.enter_context(make_env(env_id or "mbrl/TableTask-v0", **scene))
            named = named or getattr(env.unwrapped, "action_names", None)
            dt = dt or getattr(env.unwrapped, "dt", None)
        if not named or dt is None:
            raise InputError("Describe the recording, as in: --dt 0.1 --actions x,y,z,yaw,grip")
        limits: Any = named
        if env is not None and len(named) == (space := action_space(env)).low.size:
            limits = dict(zip(named, zip(space.low, space.high, strict=True), strict=True))
        episode = _scripted(env, seed) if recording is None else read_demonstration(recording)
        folder = output_folder(context, out, overwrite)
        pose_network = _network(network)

        with progress_bar(stdout=True):
            report("Calibrating the camera")
            demonstration = Demonstration.read(
                episode, pose_network, limits, dt, size=size, target=target
            )
            say(demonstration)
            policy = ImitationPolicy(demonstration, area)
            policy.save(folder / "policy.mbrl")
            plot_keyframes(folder / "keyframes.png", demonstration)
            if recording is None:
                episode.save(folder / "demonstration.mbrl")
            if env is not None:
                _try(env, policy, episodes, seed, folder)
    list_results(folder)
    print(f"Check in {folder / 'keyframes.png'} that the object is bright, and the rest dimmed.")


def _scripted(env: Any, seed: int) -> Any:
    from mbrl.envs.bullet.demonstrator import demonstrate

    return demonstrate(env, seed)


def _network(path: Path | None) -> Any:
    from controllers import load
    from controllers.imitation import PoseNetwork

    if path is None and not NETWORK.exists():
        imagine()
    if not isinstance(network := load(path or NETWORK), PoseNetwork):
        raise InputError(f"{path or NETWORK} holds no pose network. `mbrl imagine` trains one.")
    return network


def _try(env: Any, policy: Any, episodes: int, seed: int, folder: Path) -> None:
    import pandas as pd

    from controllers.imitation.baselines import Replay
    from controllers.imitation.film import film
    from mbrl import evaluate
    from mbrl.core.progress import report, say
    from mbrl.pictures import save_gif

    rows, rivals = [], {"replay": Replay(policy.demonstration.actions), "imitation": policy}
    for done, (name, rival) in enumerate(rivals.items()):
        report(f"Trying {name}", done / 3)
        rows.append({"policy": name, **evaluate(env, rival, episodes, seed)})
    say(as_text(pd.DataFrame(rows)))
    save_table(folder / "comparison.csv", rows)
    report("Filming", 2 / 3)
    save_gif(folder / "imitation.gif", film(env, policy, seed + 1), frame_time(env, default_fps=10))
