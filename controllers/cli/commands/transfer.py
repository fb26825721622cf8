"""`mbrl transfer`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import controllers
from controllers.cli.folders import (
    as_text,
    list_results,
    output_folder,
)
from controllers.cli.grid import grid
from controllers.cli.inputs import read_policy
from controllers.cli.options import Out, Overwrite, Seed
from controllers.cli.plants import CART_POLE, make_env
from mbrl.core.errors import InputError

MASSES = {f"{k:g}x pole mass": {"pole_mass": 0.5 * k, "max_force": 60} for k in (1.5, 2, 3, 5)}


def transfer(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="The source's gymnasium id.")] = CART_POLE,
    target: Annotated[
        str | None, typer.Option(help="The target's gymnasium id.", show_default="the source's")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(help="A constant of the target and its values: pole_length=0.3,0.8"),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(help="The source's saved policy or learner.", show_default="learned by PILCO"),
    ] = None,
    cost: Annotated[
        bool,
        typer.Option("--cost", help="Use the target's own cost, if it can't follow the source."),
    ] = False,
    trials: Annotated[int, typer.Option(min=1, help="Episodes on each target.")] = 2,
    source_trials: Annotated[
        int, typer.Option(min=1, help="PILCO's trials, if no --policy is given.")
    ] = 3,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes after each trial.")] = 10,
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Move a policy to other plants: by default, a cart-pole's to four heavier poles."""
    if not (target or vary) and source != CART_POLE:
        raise InputError(f"Say how the target differs from {source}, with --target or --vary.")
    constants: dict[str, dict] = grid(vary) if vary else {target: {}} if target else MASSES
    behaviour = read_policy(policy) if policy else None

    from controllers.cli.transfer_run import TransferRun
    from mbrl.core.progress import progress_bar, say
    from mbrl.learner.environment.tasks import check_env, spec_of

    with ExitStack() as stack, progress_bar(stdout=True):
        origin = stack.enter_context(make_env(source))
        targets = {
            name: stack.enter_context(make_env(target or source, **values))
            for name, values in constants.items()
        }
        for env in targets.values():  # a mistake shows now, and not after the source is learned
            if spec_of(env).n_states != spec_of(origin).n_states:
                raise InputError(f"{source} and {target} must be observed in the same way.")
            if cost and not env.has_wrapper_attr("cost"):
                raise InputError(f"{target or source} has no `cost` of its own: leave --cost out.")
        if spec := getattr(behaviour, "spec", None):
            check_env(origin, spec)
        folder = output_folder(context, out, overwrite)

        if behaviour is None:
            say(f"Learning the source policy on {source}")
            learner = controllers.PILCO.from_env(origin, seed=seed)
            behaviour = learner.learn(origin, source_trials).policy
        run = TransferRun(folder, origin, behaviour, episodes, seed)
        for name, env in targets.items():
            run.adjust(name, env, env.get_wrapper_attr("cost") if cost else None, trials)
        run.film(name, env)
    print(f"\n{run.score.capitalize()} on {episodes} fresh episodes, after each trial:")
    print(as_text(run.summary(), 4), end="\n\n")
    list_results(folder)
