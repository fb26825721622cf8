"""An interpreter of straight-line arithmetic, on a SIMD vector of particles.

Users' traced equations run in it, so a new function or a refit needs no compiling.
"""
# ruff: noqa: E701

import math
from typing import Any, NamedTuple

import numpy as np

from mbrl.core.compiling import internal
from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, higher, lower, sincos, splat, sqrt, view

OPERATIONS = (
    *("input", "output", "const", "add", "sub", "mul", "div", "neg", "sq", "twice", "inv"),
    *("sin", "cos", "sqrt", "fabs", "fmax", "fmin"),
    *("exp", "log", "tanh", "tan", "asin", "acos", "atan", "atan2", "pow", "constpow", "sign"),
    *("floor", "lt", "le", "eq", "ne", "not", "if_else_zero", "expm1", "log1p", "erf"),
    *("sinh", "cosh"),
)
"""By CasADi's names. `execute` numbers them in this order."""


class Program(NamedTuple):
    """`steps` (k, 4) of an operation, its result and two operands, as in a `Tape`."""

    steps: np.ndarray
    constants: Array
    registers: int
    results: int


# fmt: off
@internal
def execute(program: Program, inputs: Any, results: Any, registers: Array) -> None:
    """`registers` (`program.registers`, WIDTH) are scratch."""
    r, steps = view(registers), program.steps
    for k in range(len(steps)):
        operation, to, a, b = steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3]
        match operation:
            case 0: r[to] = inputs[b]
            case 1: results[b] = r[to]
            case 2: r[to] = splat(program.constants[a])
            case 3: r[to] = r[a] + r[b]
            case 4: r[to] = r[a] - r[b]
            case 5: r[to] = r[a] * r[b]
            case 6: r[to] = r[a] / r[b]
            case 7: r[to] = -1.0 * r[a]
            case 8: r[to] = r[a] * r[a]
            case 9: r[to] = 2.0 * r[a]
            case 10: r[to] = 1.0 / r[a]
            case 11: r[to] = sincos(r[a])[0]
            case 12: r[to] = sincos(r[a])[1]
            case 13: r[to] = sqrt(r[a])
            case 14: r[to] = higher(r[a], -1.0 * r[a])
            case 15: r[to] = higher(r[a], r[b])
            case 16: r[to] = lower(r[a], r[b])
            case _:
                for lane in range(WIDTH):
                    registers[to, lane] = _scalar(operation, registers[a, lane], registers[b, lane])


@internal
def _scalar(operation: int, a: float, b: float) -> float:
    match operation:
        case 17: return math.exp(a)
        case 18: return math.log(a)
        case 19: return math.tanh(a)
        case 20: return math.tan(a)
        case 21: return math.asin(a)
        case 22: return math.acos(a)
        case 23: return math.atan(a)
        case 24: return math.atan2(a, b)
        case 25 | 26: return a**b
        case 27: return np.sign(a)
        case 28: return np.floor(a)
        case 29: return 1.0 * (a < b)
        case 30: return 1.0 * (a <= b)
        case 31: return 1.0 * (a == b)
        case 32: return 1.0 * (a != b)
        case 33: return 1.0 * (a == 0)
        case 34: return b if a else 0.0
        case 35: return math.expm1(a)
        case 36: return math.log1p(a)
        case 37: return math.erf(a)
        case 38: return math.sinh(a)
    return math.cosh(a)
