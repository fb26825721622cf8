"""Building blocks for generated code that must be both small and quick."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import casadi
import numpy as np
from casadi import MX, SX

from mbrl.core.errors import Array
from mbrl.core.tracing import from_torch

# Scalar code is the quickest, but a compiler's time grows faster than its length.
UNROLLED = 8_000  # [operations] the most that a function is unrolled to
MATRIX_STEP = 12  # scalar operations that take as much code as one on matrices
CALLED = {"cse": True, "never_inline": True}  # it becomes one C function

Shape = int | tuple[int, int]


def function(name: str, body: Callable[..., Any], *shapes: Shape) -> casadi.Function:
    """`body`, on dense matrices of these `shapes`, as a function with loops."""
    inputs = [MX.sym("x", *np.atleast_1d(shape).tolist()) for shape in shapes]
    results = body(*inputs)
    outputs = results if isinstance(results, tuple | list) else [results]
    return casadi.Function(name, inputs, [MX(part) for part in outputs], {"never_inline": True})


def compact(looped: casadi.Function) -> casadi.Function:
    """In scalar operations, unless its loops make much shorter code."""
    scalar = looped.expand(looped.name(), CALLED)
    longest = max(UNROLLED, MATRIX_STEP * looped.n_instructions())
    return scalar if scalar.n_instructions() <= longest else looped


def small(name: str, body: Callable[..., Any], *shapes: Shape) -> casadi.Function:
    return compact(function(name, body, *shapes))


def traced(name: str, body: Callable[..., Any], *examples: Array) -> casadi.Function:
    """A torch function of vectors that is short enough to unroll, and to inline."""
    return from_torch(name, body, {f"x{i}": x for i, x in enumerate(examples)}).expand()


def branch(
    condition: MX, then: Callable[..., Any], otherwise: Callable[..., Any], *arguments: MX
) -> Any:
    """Unlike `if_else`, it evaluates one of the two alone."""
    shapes = [argument.shape for argument in arguments]

    def dense(body: Callable[..., Any]) -> casadi.Function:
        def results(*inputs: MX) -> list[MX]:
            found = body(*inputs)
            return [casadi.densify(MX(x)) for x in (found if isinstance(found, tuple) else [found])]

        return function("case", results, *shapes)

    return casadi.Function.if_else("branch", dense(then), dense(otherwise))(condition, *arguments)


def repeated(body: Callable[..., MX], count: int, start: MX, *fixed: MX) -> MX:
    """x ← body(x, *fixed), `count` times over, in code that grows with the logarithm of that."""
    shapes, block = [part.shape for part in (start, *fixed)], body
    while count:
        block = function("block", block, *shapes)
        start = block(start, *fixed) if count % 2 else start
        count, block = count // 2, partial(_twice, block)
    return start


def _twice(block: casadi.Function, start: MX, *fixed: MX) -> MX:
    return block(block(start, *fixed), *fixed)


def solve(matrix: Any, right: Any) -> Any:
    """For a positive definite matrix, by LDLᵀ, which the units of its rows don't disturb."""
    a, b = SX.sym("a", *matrix.shape), SX.sym("b", *right.shape)
    answer = casadi.ldl_solve(b, *casadi.ldl(a, False))
    return casadi.Function("solve", [a, b], [answer])(casadi.densify(matrix), right)


def kth_smallest(count: int, k: int) -> casadi.Function:
    """From a column of `count` numbers to the one at place `k` of their sorted order."""
    values = SX.sym("values", count)
    ranks = casadi.vertcat(*(casadi.sum1(values <= value) for value in casadi.vertsplit(values)))
    found = casadi.mmin(casadi.if_else(ranks > k, values, np.inf))
    return casadi.Function("sorted", [values], [found], CALLED)


def clip(values: Any, low: Any, high: Any) -> Any:
    return casadi.fmin(casadi.fmax(values, low), high)


def every(conditions: Any) -> Any:
    return casadi.sum1(casadi.vec(casadi.logic_not(conditions))) == 0


def some(conditions: Any) -> Any:
    return casadi.sum1(casadi.vec(conditions)) > 0


def rows(matrix: Any, places: Sequence[int] | np.ndarray) -> Any:
    """Those rows, also if there are none."""
    return matrix[[*map(int, places)], :] if len(places) else type(matrix)(0, matrix.shape[1])


def flat(*parts: Any) -> Any:
    """One column of the parts, each column by column."""
    return casadi.vertcat(*map(casadi.vec, parts))
