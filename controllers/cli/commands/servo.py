"""`mbrl servo`."""

from typing import Annotated, Any

import typer

from controllers.cli.folders import LEARNER, as_text, list_results, output_folder, save_table
from controllers.cli.options import Device, GoalEnvId, Out, Overwrite, Seed
from controllers.cli.plants import frame_time, make_env


def servo(
    context: typer.Context,
    env_id: GoalEnvId = "mbrl/CarFollowing-v0",
    steps: Annotated[int, typer.Option(min=1, help="Exploring steps, without reward.")] = 1000,
    trials: Annotated[
        int, typer.Option(min=0, help="Rewarded episodes, which teach it where to look.")
    ] = 10,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for each controller.")] = 10,
    features: Annotated[
        str, typer.Option(help="resnet18, vgg16, pixels, or a layer such as vgg16.conv3_3.")
    ] = "resnet18",
    weights: Annotated[
        str | None,
        typer.Option(help="The network's safetensors file.", show_default="from Hugging Face"),
    ] = None,
    box: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(
            help="The target's left, top, right and bottom, as shares of the goal image.",
            show_default="learned",
        ),
    ] = None,
    device: Device = "cpu",
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn to move a camera to a goal image, and test the servo."""
    from controllers.servoing import Features, VisualServo
    from controllers.servoing.comparison import compare, plot_comparison, summarize
    from controllers.servoing.film import film
    from mbrl.core.progress import progress_bar, report, say
    from mbrl.pictures import save_gif

    with make_env(env_id) as env, progress_bar(stdout=True):
        network = Features(features, weights, device)
        learner = VisualServo.from_env(env, features=network, box=box, seed=seed)
        folder = output_folder(context, out, overwrite)
        say(f"Learning on {env_id}, in {folder}")
        stop = learner.actuators.safe_action()
        equal = learner.learn_dynamics(env, steps).policy
        learned = learner.learn(env, trials, checkpoint=folder / LEARNER).policy
        learned.save(folder / "servo.mbrl")

        controllers: dict[str, Any] = {"do nothing": lambda _: stop, "equal weights": equal}
        if trials:
            controllers["learned weights"] = learned
        table = compare(env, controllers, episodes)
        say(as_text(summarize(table)))
        save_table(folder / "comparison.csv", table)
        report("Drawing the pictures")
        plot_comparison(folder / "comparison.png", table, table["controller"].iloc[-1])
        frames = film(env, learned, seed)
        save_gif(folder / "servo.gif", frames, frame_time(env, default_fps=10))
    list_results(folder)
    print(f"Replay the servo with: mbrl run {folder / 'servo.mbrl'} --env {env_id}")
