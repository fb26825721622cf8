"""From a user's torch function to a `Program` for its values and slopes."""

from collections.abc import Callable

import casadi
import numpy as np
from torch import Tensor

from mbrl.core import tape
from mbrl.core.errors import Array, InputError
from mbrl.core.progress import report
from mbrl.core.tracing import from_torch
from mbrl.models.compiled.program_kernel import OPERATIONS, Program


def traced(function: Callable[[Tensor], Tensor], example: Array) -> Program | None:
    """It gives the values, and then the Jacobian by rows. None if `function` can't be traced."""
    report("Tracing the equations")
    x = casadi.SX.sym("x", len(example))
    try:
        values = from_torch("equations", function, {"x": example})(x)
    except InputError:
        return None
    slopes = casadi.vec(casadi.jacobian(values, x).T)
    slopes = casadi.if_else(slopes == slopes, slopes, 0)  # a kink has no slope to follow
    whole = casadi.Function(
        "f", [x], [casadi.densify(casadi.vertcat(values, slopes))], {"cse": True}
    )
    recorded = tape.record(whole)
    names = [tape.OPERATIONS[code] for code in recorded["steps"][:, 0]]
    if not set(names) <= set(OPERATIONS):
        return None
    steps = np.c_[[*map(OPERATIONS.index, names)], recorded["steps"][:, 1:]].astype(np.uint32)
    return Program(steps, recorded["constants"], int(steps[:, 1].max()) + 1, whole.nnz_out(0))
