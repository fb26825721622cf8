"""`mbrl imagine`."""

from pathlib import Path
from typing import Annotated

import typer

from controllers.cli.inputs import read_demonstration
from controllers.cli.options import Device, Seed
from mbrl.core.errors import InputError

NETWORK = Path("runs/pose.mbrl")


def imagine(
    out: Annotated[Path, typer.Option(help="The file for the network.")] = NETWORK,
    method: Annotated[
        str | None,
        typer.Option(
            help="How it bridges from simulation to reality: none, randomisation, "
            "convolution, regularised, invariant or paired.",
            show_default="paired",
        ),
    ] = None,
    real_images: Annotated[
        Path | None,
        typer.Option(help='For "invariant": a recording whose images show the real table.'),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="Training batches.", show_default="a few minutes' worth"),
    ] = None,
    device: Device = "cpu",
    seed: Seed = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
) -> None:
    """Train the pose network for `mbrl imitate`, on synthetic views of random objects."""
    if out.is_dir() or (out.exists() and not overwrite):
        raise InputError(f"{out} exists already. Choose another --out, or pass --overwrite.")
    out.parent.mkdir(parents=True, exist_ok=True)  # a bad path fails now, not after the wait
    real = real_images and read_demonstration(real_images).observations["image"]

    from mbrl.core.progress import progress_bar, say
    from mbrl.vision.pose.training import DEFAULT, STEPS, train_pose_network

    with progress_bar(stdout=True):
        say(f"Training a pose network for {out}. It serves for every object and camera.")
        network = train_pose_network(
            method or DEFAULT, steps=steps or STEPS, real_images=real, seed=seed, device=device
        )
    network.save(out)
    print(f"Saved {out}")
