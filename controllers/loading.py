"""Opening saved files."""

import sys
from typing import Any

from mbrl.core.errors import InputError
from mbrl.core.storage import PathLike, SavedFile


def load(path: PathLike, *, light: bool | None = None, **code: Any) -> Any:
    """The learner, policy or model that `save` wrote to `path`.

    Your own code is never stored, so pass it again under the name that you first gave it, as in
    `load(path, cost=my_cost)`. The error says what is missing.

    Args:
        light: whether a network policy comes as a `LightPolicy`, which needs neither torch nor
            numba. By default it does, unless your program has imported torch already.
    """
    file = SavedFile.read(path, ("mbrl", "controllers"))
    if light and "light" not in file.header:
        raise InputError(
            f"{path} has no light form. Only a network policy or an adjusted one has, if it is "
            "saved by itself, as in `learner.policy.save(path)`, and holds no code of yours. To "
            "give an older policy's file one, load it and save it again."
        )
    if light or (light is None and "light" in file.header and "torch" not in sys.modules):
        from mbrl.policies.light import LightPolicy

        return LightPolicy(file)
    return file.build(code)
