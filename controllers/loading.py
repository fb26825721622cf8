"""Opening saved files."""

from typing import Any

from mbrl.core.storage import PathLike, read


def load(path: PathLike, **code: Any) -> Any:
    """The learner, policy or model that `save` wrote to `path`.

    Your own code is never stored, so pass it again under the name that you first gave it, as in
    `load(path, cost=my_cost)`. The error says what is missing.
    """
    return read(path, ("mbrl", "controllers"), code)
