"""Any torch function of fixed shapes as a CasADi function, so that no formula is written twice.

The function runs once, and each of torch's primitive operations is intercepted. A tensor that
depends on the inputs becomes a CasADi column of its entries, and an operation a rule below.
"""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np
import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from mbrl.core.errors import Array, InputError


def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else casadi.fmax(x, low)
    return x if high is None else casadi.fmin(x, high)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(casadi, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(casadi, name) for name in ("atan2", "sinh", "cosh", "tanh", "atanh", "erf")},
    **{name: getattr(casadi, name) for name in ("exp", "expm1", "log", "log1p", "sign")},
    **{name: getattr(operator, name) for name in ("neg", "mul", "pow")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "div": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "sqrt": lambda x: casadi.sqrt(x + 1e-300),  # a finite slope at 0, which a clamp can cancel
    "rsqrt": lambda x: 1 / casadi.sqrt(x + 1e-300),
    "abs": casadi.fabs,
    "floor": casadi.floor,
    "round": lambda x: x - casadi.remainder(x, 1),
    "remainder": lambda x, y: x - y * casadi.floor(x / y),
    "minimum": casadi.fmin,
    "maximum": casadi.fmax,
    "clamp": _clamp,
    "clamp_min": casadi.fmax,
    "clamp_max": casadi.fmin,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "relu": lambda x: casadi.fmax(x, 0),
    "leaky_relu": lambda x, slope=0.01: casadi.if_else(x > 0, x, slope * x),
    "elu": lambda x, a=1, b=1, c=1: b * casadi.if_else(x > 0, x, a * casadi.expm1(c * x)),
    "gelu": lambda x: x * (1 + casadi.erf(x / 2**0.5)) / 2,
    "sigmoid": lambda x: (1 + casadi.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + casadi.tanh(x / 2)) / 2,
    "softplus": lambda x, b=1, most=20: casadi.if_else(
        b * x > most, x, casadi.log1p(casadi.exp(casadi.fmin(b * x, most))) / b
    ),
    "where": casadi.if_else,
}

# These only move entries about, so torch can run them on the entries' numbers.
REARRANGING = {
    *("view", "_unsafe_view", "permute", "expand", "squeeze", "unsqueeze", "repeat"),
    *("select", "slice", "index", "index_select", "split_with_sizes", "diagonal", "flip", "cat"),
    *("select_scatter", "slice_scatter", "index_put", "clone", "copy", "alias", "detach"),
    *("t", "transpose", "stack", "unbind", "split", "roll"),
}


@dataclass
class _Symbolic:
    """A tensor's entries in C order, with an example that gives its shape."""

    column: casadi.MX
    example: Tensor


def from_torch(
    name: str, function: Callable[..., Tensor], examples: Mapping[str, Array]
) -> casadi.Function:
    """`function` from vectors to a tensor, as a CasADi function from columns to a column.

    `examples` names the arguments and gives a typical value of each. The two are compared near
    these, which catches a function that leaves torch, draws random numbers or branches.
    """
    tensors = [torch.tensor(example, dtype=torch.float64) for example in examples.values()]
    symbols = [casadi.MX.sym(key, len(example)) for key, example in examples.items()]
    with torch.no_grad():
        try:
            with _Tracer(name, [*map(_Symbolic, symbols, tensors)]) as tracer:
                result = torch.func.functionalize(lambda *inputs: function(*inputs))(*tensors)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"The {name} can't be exported: it must be torch operations alone, with no branch "
                f"on a value. torch says: {str(error).splitlines()[0]}"
            ) from error
        column = _column(tracer.symbolic(result))
        translated = casadi.Function(name, symbols, [column], list(examples), [name])
        for shift in (0.0, 0.013):
            near = [tensor + shift * (1e-3 + tensor.abs()) for tensor in tensors]
            expected = function(*near).numpy().ravel()
            found = translated(*(tensor.numpy() for tensor in near)).full().ravel()
            if not np.allclose(found, expected, rtol=1e-6, atol=1e-6 * abs(expected).max()):
                raise InputError(
                    f"The {name} can't be exported: its translation gives other values than it "
                    "does. It must be torch operations alone, with no state or randomness."
                )
    return translated


class _Tracer(TorchDispatchMode):
    """torch's own tracers import its compiler, which takes seconds.

    So do many of its decompositions, which serve only for the operations that have no rule here.
    """

    _decompositions = _core_aten_decompositions_post_autograd()

    def __init__(self, name: str, inputs: list[_Symbolic]) -> None:
        super().__init__()
        self._name, self._known = name, {id(value.example): value for value in inputs}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping the compiler would import it

    def symbolic(self, value: Any) -> Any:
        """A constant stays as it is."""
        return self._known.get(id(value), value)

    def __torch_dispatch__(self, target: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, parts = kwargs or {}, list[Any]()
        map_aggregate(args, parts.append)
        name = target.__name__.partition(".")[0].removesuffix("_copy")
        example = target(*args, **kwargs)
        if re.fullmatch("new_.*|.*_like", name) or self._known.keys().isdisjoint(map(id, parts)):
            return example
        if name == "squeeze_":  # a vector times a matrix does that, and it moves no entry
            return example
        if name == "_local_scalar_dense":
            raise TypeError("a tensor's value was read")
        columns = _translate(name, target, map_aggregate(args, self.symbolic), kwargs, example)
        if columns is None:
            with self:
                result = self._decompositions.get(target, target.decompose)(*args, **kwargs)
            if result is NotImplemented:
                raise InputError(
                    f"The {self._name} can't be exported: torch's `{name}` has no CasADi form."
                )
            return result
        tensors = [example] if isinstance(example, Tensor) else example
        for column, tensor in zip(columns, tensors, strict=False):
            self._known[id(tensor)] = _Symbolic(column, tensor)
        return example


def _translate(name: str, target: Any, args: Any, kwargs: Any, example: Any) -> list[Any] | None:
    """The columns of an operation's results, if it has a rule."""
    if name in REARRANGING:
        return _rearrange(target, args, kwargs, name.startswith("index"))
    if name in ELEMENTWISE and kwargs.keys() <= {"alpha", "value"}:
        return [ELEMENTWISE[name](*(_column(arg, example.shape) for arg in args), **kwargs)]
    if name == "_to":  # a change of type
        return [args[0].column]
    if name == "_linalg_solve_ex":  # it also returns its factors, which nothing here reads
        return [_solve(*args)]
    if name == "var":
        return [_variance(*args, correction=kwargs.get("correction", 1))]
    return [REDUCING[name](*args)] if name in REDUCING else None


def _example(value: Any) -> Any:
    return value.example if isinstance(value, _Symbolic) else value


def _numbers(shape: torch.Size, first: int = 0) -> Tensor:
    return torch.arange(first, first + shape.numel()).reshape(shape)


def _column(value: Any, shape: torch.Size | None = None) -> Any:
    """The entries of a tensor or a `_Symbolic`, broadcast to `shape`. A number stays as it is."""
    if isinstance(value, Tensor):
        value = value if shape is None else value.expand(shape)
        return casadi.MX(casadi.DM(value.double().numpy(force=True).ravel()))
    if not isinstance(value, _Symbolic):
        return value
    own = value.example.shape
    return _pick(value.column, _numbers(own).expand(own if shape is None else shape))


def _pick(column: casadi.MX, numbers: Tensor) -> casadi.MX:
    return column[numbers.ravel().tolist(), 0]


def _rearrange(target: Any, args: Any, kwargs: Any, indexed: bool) -> list[casadi.MX]:
    columns: list[casadi.MX] = []

    def number(value: Any) -> Any:
        if not isinstance(value, Tensor | _Symbolic):
            return value
        first = sum(column.numel() for column in columns)
        columns.append(_column(value))
        return _numbers(_example(value).shape, first)

    # The second argument of an indexing operation holds its indices, which stay as they are.
    numbered = [a if indexed and i == 1 else map_aggregate(a, number) for i, a in enumerate(args)]
    moved, entries = target(*numbered, **kwargs), casadi.vertcat(*columns)
    return [_pick(entries, part) for part in ([moved] if isinstance(moved, Tensor) else moved)]


def _product(left: Any, right: Any) -> casadi.MX:
    """Of matrices, or batches of them. CasADi's order is Fortran's, so it sees the transposes."""
    (*batch, rows, inner), columns = _example(left).shape, _example(right).shape[-1]
    count = int(np.prod(batch))
    if not inner * rows * columns:
        return casadi.MX.zeros(count * rows * columns)

    def factors(value: Any, height: int) -> list[Any]:
        if isinstance(value, _Symbolic):
            return list(casadi.horzsplit_n(casadi.reshape(value.column, height, -1), count))
        # A constant's zeros, such as half of a triangular factor, cost neither time nor code.
        matrices = value.double().numpy(force=True).reshape(count, -1, height)
        return [casadi.sparsify(casadi.DM(matrix.T)) for matrix in matrices]

    pairs = zip(factors(left, inner), factors(right, columns), strict=True)
    return casadi.vertcat(*(casadi.vec(casadi.densify(b @ a)) for a, b in pairs))


def _as_matrix(vector: Any) -> Any:
    if isinstance(vector, _Symbolic):
        return _Symbolic(vector.column, vector.example[:, None])
    return vector[:, None]


def _groups(value: _Symbolic, dims: Any) -> Tensor:
    """The entries' numbers (groups, members), in a row for each result of a sum over `dims`."""
    numbers = _numbers(value.example.shape)
    dims = dims or range(numbers.ndim)
    members = int(np.prod([numbers.shape[dim] for dim in dims]))
    moved = numbers.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    return moved.reshape(moved.shape[: numbers.ndim - len(dims)].numel(), members)


def _sum(value: _Symbolic, dims: Any = None, *_: Any) -> casadi.MX:
    groups = _groups(value, dims)
    if not groups.numel():
        return casadi.MX.zeros(len(groups))
    return casadi.sum1(casadi.reshape(_pick(value.column, groups), *groups.T.shape)).T


def _prod(value: _Symbolic, dim: int, *_: Any) -> casadi.MX:
    members = [_pick(value.column, numbers) for numbers in _groups(value, [dim]).T]
    return functools.reduce(operator.mul, members)


def _solve(matrices: Any, vectors: Any) -> casadi.MX:
    """For a batch of small systems, each with one right-hand side."""
    size = _example(matrices).shape[-1]
    a, b = casadi.SX.sym("a", size * size), casadi.SX.sym("b", size)
    one = casadi.Function("solve", [a, b], [casadi.solve(a.reshape((size, size)).T, b)])
    lefts, rights = _column(matrices).reshape((size**2, -1)), _column(vectors).reshape((size, -1))
    return casadi.vec(one(lefts, rights))


def _softmax(value: _Symbolic, dim: int, *_: Any) -> casadi.MX:
    groups = _groups(value, [dim])
    rows = [_pick(value.column, group) for group in groups]
    powers = [casadi.exp(row - casadi.mmax(row)) for row in rows]
    shares = casadi.vertcat(*(power / casadi.sum1(power) for power in powers))
    return _pick(shares, groups.ravel().argsort())


def _variance(value: _Symbolic, dims: Any = None, *, correction: float | None = 1) -> casadi.MX:
    groups = _groups(value, dims)
    members = casadi.reshape(_pick(value.column, groups), *groups.T.shape).T
    spread = members - casadi.sum2(members) / groups.shape[1]
    return casadi.sum2(spread**2) / (groups.shape[1] - (correction or 0))


def _affine(offset: Any, left: Any, right: Any) -> casadi.MX:
    shape = torch.Size([*_example(left).shape[:-1], _example(right).shape[-1]])
    return _column(offset, shape) + _product(left, right)


REDUCING: dict[str, Callable[..., casadi.MX]] = {
    "mm": _product,
    "bmm": _product,
    "addmm": _affine,
    "baddbmm": _affine,
    "mv": lambda left, right: _product(left, _as_matrix(right)),
    "dot": lambda left, right: casadi.dot(_column(left), _column(right)),
    "sum": _sum,
    "prod": _prod,
    "mean": lambda value, dims=None, *_: _sum(value, dims) / _groups(value, dims).shape[1],
    "_softmax": _softmax,
}
