"""`mbrl run`."""

from pathlib import Path
from typing import Annotated

import typer

from controllers.cli.inputs import read_policy
from controllers.cli.options import Seed
from controllers.cli.plants import CART_POLE, Filmed, frame_time, make_env
from controllers.cli.runs import settings_in
from mbrl.core.errors import InputError


def run(
    file: Annotated[Path, typer.Argument(help="A saved learner or policy.")],
    env: Annotated[
        str | None, typer.Option(help="A gymnasium id.", show_default="the one it learned on")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many episodes to run.")] = 3,
    seed: Seed = 0,
    gif: Annotated[Path | None, typer.Option(help="Where to save the last episode's film.")] = None,
) -> None:
    """Run a saved policy on a simulated plant, without learning."""
    if gif is not None and gif.exists():
        raise InputError(f"{gif} exists already. Choose another name for --gif.")
    policy, env_id = read_policy(file), env or settings_in(file.parent).get("env")
    spec = getattr(policy, "spec", None)

    from mbrl import evaluate
    from mbrl.learner.environment.tasks import check_env
    from mbrl.pictures import save_gif

    with Filmed(make_env(env_id or CART_POLE)) as filmed:
        if env_id is None and spec != filmed.get_wrapper_attr("system_spec"):
            raise InputError(f"{file} doesn't say which environment it is for. Name it with --env.")
        if spec is not None:
            check_env(filmed, spec)
        for i in range(episodes):
            scores = evaluate(filmed if gif else filmed.env, policy, 1, seed * episodes + i)
            verdict = {1: ", success", 0: ", no success"}.get(int(scores.get("success", -1)), "")
            outcome = f"return {scores['return']:.4g} in {scores['length']:.0f} steps{verdict}"
            print(f"Episode {i + 1}: {outcome}")
        if gif is not None and filmed.frames:
            save_gif(gif, filmed.frames, frame_time(filmed))
            print(f"Saved {gif}")
