"""`mbrl export`."""

from pathlib import Path
from typing import Annotated

import typer

from mbrl.core.errors import InputError


def export(
    file: Annotated[Path, typer.Argument(help="A saved learner, policy or controller.")],
    out: Annotated[
        Path | None, typer.Option(help="The C file to write.", show_default="beside FILE")
    ] = None,
    safe_action: Annotated[
        list[float] | None,
        typer.Option(help="Once for each action, in order.", show_default="the spec's"),
    ] = None,
    single: Annotated[
        bool, typer.Option("--float", help="Compute in float, for a microcontroller.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a policy, an MPC or a safety filter as one C file and its header."""
    from controllers import export_c, load
    from mbrl.symbolic.c_code import c_name

    saved = load(file, light=False)
    source = out or file.parent / f"{c_name(file.stem)}.c"
    header = source.parent / f"{source.stem}.h"
    for path in (source, header):
        if path.is_file() and not force:
            raise InputError(f"{path} exists already. Choose another --out, or add --force.")
    export_c(saved, source, safe_action or None, precision="float" if single else "double")
    print(f"Wrote {source} and {header}, which says how to call it.")
