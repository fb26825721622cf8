"""A CasADi function as arrays of arithmetic steps, which a file can hold safely.

CasADi's own serialisation may name a library to open or a compiler to run. A tape can only name
the operations below, and has no loop.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import casadi
import numpy as np
from casadi import SX

from mbrl.core.errors import InputError

# A file holds places in OPERATIONS, so these may grow only at its end.
OPERATIONS = (
    *("input", "output", "const", "call"),
    *("neg", "exp", "log", "sqrt", "sq", "twice", "inv", "fabs", "sign", "floor", "ceil", "not"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "erf", "log1p", "expm1"),
    *("add", "sub", "mul", "div", "pow", "constpow", "fmin", "fmax", "fmod", "remainder", "atan2"),
    *("hypot", "copysign", "lt", "le", "eq", "ne", "and", "or", "if_else_zero"),
)
INPUT, OUTPUT, CONST, CALL = range(4)
BINARY = OPERATIONS.index("add")  # it and all after it take two operands
_CODES = [getattr(casadi, f"OP_{name.upper()}") for name in OPERATIONS]

Tape = dict[str, Any]
"""`steps` (k, 4) of an operation, its result and two operands; `constants`; `calls`, each with the
number of a tape in `called`, its operands and its results; and the sizes of `inputs` and `outputs`.
"""


def record(function: casadi.Function) -> Tape:
    """Of a function of scalar expressions. So must those be that it calls, with no call in them."""
    steps, constants, calls = list[list[int]](), list[float](), list[Any]()
    called: dict[int, tuple[int, casadi.Function]] = {}
    for k, node in enumerate(casadi.vertsplit(function.instructions_sx())):
        operation = _CODES.index(function.instruction_id(k))
        operands, results = function.instruction_input(k), function.instruction_output(k)
        if operation == CALL:
            callee = node.which_function()
            number, _ = called.setdefault(hash(callee), (len(called), callee))
            steps.append([CALL, 0, len(calls), 0])
            calls.append([number, np.array(operands, np.int32), np.array(results, np.int32)])
        elif operation == CONST:
            steps.append([CONST, *results, len(constants), 0])
            constants.append(function.instruction_constant(k))
        elif operation == OUTPUT:
            steps.append([OUTPUT, *operands, *results])
        else:
            steps.append([operation, *results, operands[0], operands[-1]])
    return {
        "steps": np.array(steps, np.int32),
        "constants": np.array(constants),
        "calls": calls,
        "called": [record(callee) for _, callee in called.values()],
        "inputs": [function.nnz_in(i) for i in range(function.n_in())],
        "outputs": [function.nnz_out(i) for i in range(function.n_out())],
    }


def replay(tape: Tape, *, callable_only: bool = False) -> casadi.Function:
    """The function again, from columns to columns. A callee takes and gives one column."""
    if callable_only and tape["called"]:
        raise InputError("its light form has a call within a call.")
    if max(tape["inputs"] + tape["outputs"]) > len(tape["steps"]) + 10**5:
        raise InputError("its light form has more arguments than it could use.")
    called = [replay(callee, callable_only=True) for callee in tape["called"]]
    inputs = [[SX.sym("x") for _ in range(size)] for size in tape["inputs"]]
    outputs = [[SX(0)] * size for size in tape["outputs"]]
    values: dict[int, SX] = {}
    for operation, result, a, b in tape["steps"].tolist():
        if operation >= BINARY:
            values[result] = SX.binary(_CODES[operation], values[a], values[b])
        elif operation > CALL:
            values[result] = SX.unary(_CODES[operation], values[a])
        elif operation == CALL:
            number, operands, results = tape["calls"][a]
            if len(operands) != called[number].nnz_in():
                raise InputError("its light form calls a function with the wrong arguments.")
            returned = called[number](_column([values[i] for i in operands.tolist()]))
            values.update(zip(results.tolist(), casadi.vertsplit(returned), strict=True))
        elif operation == CONST:
            values[result] = SX(float(tape["constants"][a]))
        elif operation == OUTPUT:
            outputs[a][b] = values[result]
        else:
            values[result] = inputs[a][b]
    sides = [[[*chain(*side)]] if callable_only else side for side in (inputs, outputs)]
    columns = ([_column(part) for part in side] for side in sides)
    return casadi.Function("replayed", *columns, {"never_inline": True})


def _column(entries: Sequence[SX]) -> SX:
    return SX(casadi.vertcat(*entries))
