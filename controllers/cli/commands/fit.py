"""`mbrl fit`."""

from pathlib import Path
from typing import Annotated

import typer

import mbrl
from controllers.cli.folders import (
    output_folder,
    save_table,
)
from controllers.cli.inputs import files_of
from controllers.cli.options import Logs, Out, Overwrite
from mbrl.core.errors import InputError
from mbrl.core.storage import write_atomically


def fit(
    context: typer.Context,
    logs: Logs,
    spec: Annotated[Path, typer.Option(help="The rig's TOML file.")],
    test: Annotated[
        list[Path] | None,
        typer.Option(help="A log to judge on; repeat for more.", show_default="a held-out quarter"),
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model to a rig's logs, and say how far it can be trusted."""
    from mbrl.core.progress import progress_bar

    paths = [path.resolve() for log in [*logs, *(test or [])] for path in files_of(log)]
    if len(set(paths)) < len(paths):
        raise InputError(
            f"{max(paths, key=paths.count)} is named twice, which would spoil the test."
        )
    rig = mbrl.read_rig(spec)
    with progress_bar():
        training, held = (
            [rig.read_log(files_of(log)) for log in part] for part in (logs, test or [])
        )
    reading = "\n".join(map(str, training + held))
    print(reading, end="\n\n", flush=True)
    folder = output_folder(context, out, overwrite)

    episodes = [episode for log in training for episode in log]
    report = mbrl.report_model(
        rig.spec, episodes, [episode for log in held for episode in log] or None
    )
    print(report, end="\n\n", flush=True)
    write_atomically(folder / "report.txt", f"{reading}\n\n{report}\n".encode())
    save_table(folder / "errors.csv", report.table)
    report.plot(folder / "report.png")
    with progress_bar():  # the saved model learns from the held-out quarter too
        model = report.model if held else mbrl.Dynamics(rig.spec).fit(episodes)
    model.save(folder / "model.mbrl")
    print(f"Saved in {folder}: model.mbrl, report.png, report.txt and errors.csv")
