"""`mbrl play`."""

from typing import Annotated

import typer

from controllers.cli.folders import LEARNER, list_results, output_folder, save_history, save_table
from controllers.cli.options import GoalEnvId, Out, Overwrite, Seed
from controllers.cli.plants import frame_time, make_env


def play(
    context: typer.Context,
    env_id: GoalEnvId = "mbrl/Pushing-v0",
    trials: Annotated[int, typer.Option(min=1, help="Episodes of play.")] = 100,
    steps: Annotated[int, typer.Option(min=1, help="The most steps in an episode.")] = 300,
    episodes: Annotated[int, typer.Option(min=1, help="Goal images to try afterwards.")] = 20,
    loss: Annotated[
        str, typer.Option(help="The inverse model's loss: precision or plain.")
    ] = "precision",
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn to push objects by playing with no reward, and test on goal images."""
    from controllers.play import PlayLearner
    from controllers.play.film import attempts, film
    from mbrl.core.progress import progress_bar, report, say
    from mbrl.pictures import save_gif

    with make_env(env_id) as env, progress_bar(stdout=True):
        learner = PlayLearner.from_env(env, loss=loss, seed=seed)
        folder = output_folder(context, out, overwrite)
        for name in "play.mbrl", "history.csv", "goals.csv", "play.gif":
            (folder / name).unlink(missing_ok=True)  # an earlier run's
        say(f"Playing on {env_id}, in {folder}")
        policy = learner.learn(env, trials, steps=steps, checkpoint=folder / LEARNER).policy
        save_history(folder, learner.history)
        if learner.skill is None:
            say("It saw too few pushes to learn from. Give it more --trials.")
            raise typer.Exit(1)
        policy.save(folder / "play.mbrl")
        table = attempts(env, policy, episodes, steps)
        save_table(folder / "goals.csv", table)
        said = f"The policy says it reached {(table.state == 'reached').sum()} of {episodes} goals."
        judged = f" The environment says {table.is_success.sum()}." if "is_success" in table else ""
        say(said + judged)
        report("Drawing the film")
        frames = [frame for i in range(min(episodes, 4)) for frame in film(env, policy, i, steps)]
        save_gif(folder / "play.gif", frames, frame_time(env, default_fps=10))
    list_results(folder)
    print(f"Replay the policy with: mbrl run {folder / 'play.mbrl'} --env {env_id}")
