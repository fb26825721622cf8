"""`mbrl inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from controllers.cli.inputs import files_of
from mbrl.core.errors import InputError, as_positive
from mbrl.core.storage import write_atomically


def inspect(
    logs: Annotated[list[Path], typer.Argument(help="The files or the bag of one recording.")],
    out: Annotated[
        Path | None, typer.Option(help="A new file for the draft.", show_default="printed")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="A picture to draw the signals in.")] = None,
    spec: Annotated[
        Path | None, typer.Option(help="A rig's TOML file to try on the log, instead of a draft.")
    ] = None,
    time: Annotated[str | None, typer.Option(help="The clock's column, or its number.")] = None,
    time_unit: Annotated[str | None, typer.Option(help="The clock's unit: ms, us, ns...")] = None,
    period: Annotated[
        float | None, typer.Option(help="Seconds between rows that have no clock.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="A text file's encoding.", show_default="UTF-8")
    ] = None,
) -> None:
    """List a recording's signals, rates and ranges, and draft a rig.toml for it."""
    from mbrl.core.progress import progress_bar

    files = [file for log in logs for file in files_of(log)]
    stated: dict[str, Any] = {
        "time": int(time) if time and time.isdecimal() else time,
        "period": period if period is None else as_positive("--period", period),
        "units": time_unit and {"time": time_unit},
        "encoding": encoding,
    }
    options = {key: value for key, value in stated.items() if value is not None}
    if spec is not None:
        from mbrl.hardware.rig import read_rig

        if options or out or plot:
            raise InputError("--spec takes no other option: its [log] says how to read the log.")
        with progress_bar():
            log = read_rig(spec).read_log(files)
        print(log)
        return
    if time and period:
        raise InputError("Give either --time or the --period of rows without a clock.")
    if out is not None and out.exists():
        raise InputError(f"{out} exists, and a draft would replace it. Choose another --out.")
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot takes a .png, .pdf or .svg file, not {plot}.")

    from mbrl.logs.draft import draft_rig
    from mbrl.logs.survey import survey

    with progress_bar():
        found = survey(files, **options)
    print(found, end="\n\n")
    if any(signal.time is None for signal in found.signals):
        print("For the rates, name the clock with --time, or give the rows' --period.\n")
    if plot is not None:
        found.plot(plot)
        print(f"The signals are drawn in {plot}.")
    if not (draft := draft_rig(found.signals, options)):
        print("There is no draft of a rig.toml, since fewer than two signals vary.")
    elif out is None:
        print(draft, end="")
    else:
        write_atomically(out, draft.encode())
        recording = "+".join(map(str, files))
        print(f"Correct the draft in {out}. Then try it: mbrl inspect {recording} --spec {out}")
