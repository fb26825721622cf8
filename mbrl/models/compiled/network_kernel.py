"""An ensemble's `Networks` with their Jacobian, compiled for a SIMD vector of particles."""

from typing import Any, NamedTuple

import numpy as np

from mbrl.core.compiling import internal
from mbrl.core.errors import Array
from mbrl.core.simd import any_above, exp, lower, splat, view, zeros


class Net(NamedTuple):
    """A `Transition` through k networks of d layers of w units, in the data's own units."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray | None
    first: Array  # (k, w, i)
    hidden: Array  # (k, d − 1, w, w)
    biases: Array  # (k, d, w)
    last: Array  # (k, o, w)
    shortcut: Array  # (k, o, i)
    offset: Array  # (k, o)
    shares: Array  # (k, WIDTH)


def network_scratch(model: Net) -> Any:
    """The inputs, the outputs and their Jacobian, and the room that `evaluate` needs."""
    (_, depth, width), (_, outputs, inputs) = model.biases.shape, model.shortcut.shape
    room = zeros((depth + 2) * max(width, inputs, outputs, 9))
    return zeros(inputs), zeros(outputs), zeros(outputs * inputs), room


@internal
def _multiply(matrix: Array, x: Any, product: Any) -> None:
    """Four rows at once keep the processor's pipelines full, and share each load of `x`."""
    rows, columns = matrix.shape
    for r in range(0, rows - 3, 4):
        a = b = c = d = splat(0.0)
        for i in range(columns):
            value = x[i]
            a += matrix[r, i] * value
            b += matrix[r + 1, i] * value
            c += matrix[r + 2, i] * value
            d += matrix[r + 3, i] * value
        product[r], product[r + 1], product[r + 2], product[r + 3] = a, b, c, d
    for r in range(rows - rows % 4, rows):
        a = splat(0.0)
        for i in range(columns):
            a += matrix[r, i] * x[i]
        product[r] = a


@internal
def evaluate(net: Net, x: Any, values: Any, jacobian: Any, room: Any) -> None:
    """Fill `values` (o,), and `jacobian` (o i,) unless it is empty, at the inputs `x` (i,)."""
    (members, depth, width), inputs = net.biases.shape, len(x)
    size = len(room) // (depth + 2)
    units, sums, slopes = room[:size], room[size : 2 * size], room[2 * size :]
    for o in range(len(values)):
        values[o] = splat(0.0)
    for i in range(len(jacobian)):
        jacobian[i] = splat(0.0)
    for k in range(members):
        share = view(net.shares)[k]
        if not any_above(share, 0.0):
            continue
        for d in range(depth):
            _multiply(net.hidden[k, d - 1] if d else net.first[k], units if d else x, sums)
            for j in range(width):
                total = sums[j] + net.biases[k, d, j]
                gate = 1.0 / (1.0 + exp(lower(0.0 - total, 200.0)))
                units[j] = total * gate
                slopes[d * width + j] = gate + units[j] * (1.0 - gate)
        _multiply(net.last[k], units, sums)
        _multiply(net.shortcut[k], x, units)
        for o in range(len(values)):
            values[o] += share * (sums[o] + units[o] + net.offset[k, o])
        for o in range(len(jacobian) // inputs):  # backpropagation
            for j in range(width):
                sums[j] = splat(net.last[k, o, j])
            for d in range(depth - 1, -1, -1):
                for j in range(width):
                    units[j] = sums[j] * slopes[d * width + j]
                _multiply((net.hidden[k, d - 1] if d else net.first[k]).T, units, sums)
            for i in range(inputs):
                jacobian[o * inputs + i] += share * (sums[i] + net.shortcut[k, o, i])
