"""Where a command puts its results."""

import itertools
from pathlib import Path

from mbrl.errors import InputError


def output_folder(out: Path | None, name: str, *, overwrite: bool = False) -> Path:
    """`out`, which must hold nothing yet, or else the first unused of runs/NAME-1, -2, ..."""
    if out is None:
        numbered = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
        out = next(folder for folder in numbered if not folder.exists())
    elif out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(
            f"{out} already holds files. Choose another --out, or pass --overwrite to replace them."
        )
    out.mkdir(parents=True, exist_ok=True)
    return out
