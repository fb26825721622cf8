"""One compiled step of a model with its Jacobian, on a SIMD vector of particles."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.core.simd import (
    INTERNAL,
    WIDTH,
    exp,
    higher,
    inlined,
    internal,
    lower,
    matrix,
    sincos,
    splat,
    tanh,
    vector,
    view,
)
from mbrl.models.compiled.network_kernel import Net, evaluate, network_scratch
from mbrl.models.compiled.program_kernel import Program, execute
from mbrl.models.mechanics import equations
from mbrl.models.mechanics.form import Form
from mbrl.models.mechanics.free_body.terms import rotation_entries
from mbrl.system.rotations import ENTRIES, TINY


class Sum(NamedTuple):
    """A `Transition` through an `Expansion`, with the particles last in its weights."""

    carry: Array
    effect: Array
    angles: np.ndarray  # their places in the extended state
    attitude: np.ndarray
    origin: Array
    inverse_lengthscale: Array
    centres: Array
    frequencies: Array
    phases: Array
    offset: Array
    signs: Array
    slopes: Array
    rbf_weights: Array
    fourier_weights: Array


class Body(NamedTuple):
    """A `Transition` through a `MechanismStep`, with the particles last in its coefficients."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray
    form: Form
    coefficients: Array
    command: int  # where the action that reaches the motors stands in (s, u)
    residual: Sum | None  # whose carry is 0


class Guided(NamedTuple):
    """A `Transition` through an `Expansion` over a user's equations."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray
    learned: Sum
    prior: Program  # from (s, u) to its values, and then its Jacobian by rows


Model = Sum | Body | Net | Guided


@inlined
def embed(values: Any, size: int, angles: np.ndarray, attitude: np.ndarray, spare: Any) -> None:
    """In place, as `StateSpace.features` on the first `size` values. `spare` (9,) is scratch."""
    for k in range(len(angles)):
        values[angles[k]], values[size + k] = sincos(values[angles[k]])
    if len(attitude):
        rotation_entries(values, attitude, spare)
        for i in range(9):
            values[attitude[i] if i < 4 else size + len(angles) + i - 4] = spare[i]


@inlined
def unembed(
    gradient: Any, embedded: Any, plain: Any, angles: np.ndarray, attitude: np.ndarray, spare: Any
) -> None:
    """In place, a gradient in the `embedded` values to one in the `plain` ones."""
    size = len(plain)
    for k in range(len(angles)):
        sine, cosine = angles[k], size + k
        gradient[sine] = gradient[sine] * embedded[cosine] - gradient[cosine] * embedded[sine]
    if len(attitude):
        _to_quaternion(gradient, embedded, plain, size + len(angles) - 4, attitude, spare)


@internal
def _to_quaternion(
    gradient: Any, embedded: Any, plain: Any, rest: int, attitude: np.ndarray, spare: Any
) -> None:
    """An entry of the matrix is r = qᵀ B q / |q|², whose slope is 2 (B q − r q) / |q|²."""
    along, square = splat(0.0), splat(TINY)
    for i in range(9):
        place = attitude[i] if i < 4 else rest + i
        spare[i] = gradient[place]
        along += spare[i] * embedded[place]
    for place in attitude:
        square += plain[place] * plain[place]
    for a in range(4):
        total = 0.0 - along * plain[attitude[a]]
        for i in range(9):
            for b in range(4):
                if ENTRIES[i, a, b]:
                    total += ENTRIES[i, a, b] * spare[i] * plain[attitude[b]]
        gradient[attitude[a]] = 2.0 * total / square


@inlined
def dot(numbers: Array, values: Any, total: Any) -> Any:
    for i in range(len(numbers)):
        total += numbers[i] * values[i]
    return total


@inlined
def distance(centre: Array, z: Any) -> Any:
    total = splat(0.0)
    for i in range(len(centre)):
        total += (z[i] - centre[i]) * (z[i] - centre[i])
    return total


@inlined
def _output(model: Sum, o: int, x: Any, gradient: Any, z: Any, terms: Any) -> Any:
    """Output `o` of the expansion at `x`, with its gradient. `z` and `terms` are scratch."""
    slopes, rbf_weights, fourier_weights = (
        view(model.slopes)[o],
        view(model.rbf_weights)[o],
        view(model.fourier_weights)[o],
    )
    centres, frequencies, n_rbf = model.centres[o], model.frequencies[o], len(rbf_weights)
    value, height = splat(model.offset[o]), splat(0.0)
    for i in range(len(x)):
        value += slopes[i] * (x[i] - model.origin[i])
        z[i] = (x[i] - model.origin[i]) * model.inverse_lengthscale[o, i]
    # Short loops without long chains of dependence keep the processor's pipelines full.
    for b in range(n_rbf):
        terms[b] = distance(centres[b], z)
    for w in range(len(fourier_weights)):
        terms[n_rbf + w] = dot(frequencies[w], z, splat(model.phases[o, w]))
    for b in range(n_rbf):
        terms[b] = rbf_weights[b] * exp(-0.5 * terms[b])
        height += terms[b]
    for w in range(len(fourier_weights)):
        sine, cosine = sincos(terms[n_rbf + w])
        terms[n_rbf + w] = fourier_weights[w] * sine
        value += fourier_weights[w] * cosine
    for i in range(len(x)):
        total = splat(0.0)
        if model.inverse_lengthscale[o, i]:
            total = dot(centres[:, i], terms, total) - dot(
                frequencies[:, i], terms[n_rbf:], z[i] * height
            )
        gradient[i] = slopes[i] + total * model.inverse_lengthscale[o, i]
    return value + height


@internal
def _advance_sum(model: Sum, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """The next state from the state and action in `both`, and the expansion's Jacobian."""
    width, inputs = len(both), len(model.origin)
    x, gradient = scratch[:inputs], scratch[inputs : 2 * inputs]
    for i in range(width):
        x[i] = both[i]
    embed(x, width, model.angles, model.attitude, scratch[2 * inputs :])
    given = inputs - len(model.signs)
    for k in range(len(model.signs)):
        x[given + k] = tanh(dot(model.signs[k], x, splat(0.0)))
    for j in range(len(after)):
        after[j] = dot(model.carry[j], both, splat(0.0))
    for o in range(len(model.offset)):
        value = _output(model, o, x, gradient, scratch[2 * inputs :], scratch[3 * inputs :])
        if len(jacobian):
            for k in range(len(model.signs)):
                slope = gradient[given + k] * (1.0 - x[given + k] * x[given + k])
                for i in range(given):
                    gradient[i] += model.signs[k, i] * slope
            unembed(gradient, x, both, model.angles, model.attitude, scratch[2 * inputs :])
            for i in range(width):
                jacobian[o, i] = gradient[i]
        for j in range(len(after)):
            after[j] += model.effect[j, o] * value


@internal
def _advance_guided(model: Guided, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    own, registers, results = scratch
    _advance_sum(model.learned, both, after, jacobian, own)
    execute(model.prior, both, results, registers)
    for j in range(len(after)):
        after[j] = dot(model.effect[j], results, after[j])
    for o in range(len(jacobian)):
        for i in range(len(both)):
            jacobian[o, i] += results[len(jacobian) + o * len(both) + i]


@internal
def _advance_net(model: Net, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """The next state from `both`, and the networks' Jacobian."""
    x, values, slopes, room = scratch
    for i in range(len(both)):
        x[i] = both[i]
    embed(x, len(both), model.angles, model.attitude, room)
    evaluate(model, x, values, slopes[: len(jacobian) * len(x)], room)
    for j in range(len(after)):
        after[j] = dot(model.effect[j], values, dot(model.carry[j], both, splat(0.0)))
    for o in range(len(jacobian)):
        gradient = slopes[o * len(x) :]
        unembed(gradient, x, both, model.angles, model.attitude, room)
        for i in range(len(both)):
            jacobian[o, i] = gradient[i]


@internal
def _advance_body(model: Body, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """The next state from `both`, and the Jacobian of the change in the state and the motors."""
    n, width = model.form.n_states, len(model.form.scale)
    m, lagging = width - n, model.effect.shape[1] > n
    row, z, moved, own, slopes, for_residual = scratch
    slopes = slopes[: n if len(jacobian) else 0]
    for j in range(width):
        row[j] = both[j if j < n or lagging else model.command + j - n]
    for i in range(m):
        row[width + i] = both[model.command + i]
    equations.advance(model.form, view(model.coefficients), row, z, moved, slopes, own)
    _add_residual(model.residual, z, moved, slopes, for_residual)
    for j in range(len(after)):
        after[j] = moved[j] if j < model.effect.shape[1] else dot(model.carry[j], both, splat(0.0))
    for j in range(len(jacobian)):
        for i in range(len(both)):
            jacobian[j, i] = slopes[j, i] if j < n and i < n else splat(0.0)
    for i in range(m if len(jacobian) else 0):  # the chain rule, through each motor
        at = len(own) - 3 * (m - i)
        slope, in_mean, in_last = own[at], own[at + 1], own[at + 2]
        for j in range(n):
            share = (1.0 - in_mean) if lagging else splat(1.0)
            jacobian[j, model.command + i] = slopes[j, n + i] * share * slope
            if lagging:
                jacobian[j, n + i] = slopes[j, n + i] * in_mean
        if lagging:
            jacobian[n + i, n + i] = in_last - 1.0
            jacobian[n + i, model.command + i] = (1.0 - in_last) * slope


def _add_residual(residual: Sum | None, z: Any, moved: Any, slopes: Any, scratch: Any) -> None:
    """Add the residual's change at `z` to the next state, and its Jacobian to `slopes`."""


@overload(_add_residual, jit_options=INTERNAL, strict=False)
def _choose_residual(residual: Any, z: Any, moved: Any, slopes: Any, scratch: Any) -> Any:
    def add(residual: Sum, z: Any, moved: Any, slopes: Any, scratch: Any) -> None:
        change, rows, own = scratch
        _advance_sum(residual, z, change, rows[: len(rows) if len(slopes) else 0], own)
        for j in range(len(change)):
            moved[j] += change[j]
        for j in range(len(slopes)):
            for i in range(len(z)):
                slopes[j, i] = dot(residual.effect[j], rows[:, i], slopes[j, i])

    return (lambda residual, z, moved, slopes, scratch: None) if residual == types.none else add


def advance(model: Model, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """One step of any kind of model. Each kind compiles separately, when it is first used."""


def scratch_for(model: Model) -> Any:
    """The room that `advance` needs."""


@overload(advance, jit_options=INTERNAL, strict=False)
def _choose_advance(model: Any, both: Any, after: Any, jacobian: Any, scratch: Any) -> Any:
    kinds = {Sum: _advance_sum, Body: _advance_body, Net: _advance_net, Guided: _advance_guided}
    own = kinds[model.instance_class]
    return lambda model, both, after, jacobian, scratch: own(model, both, after, jacobian, scratch)


@overload(scratch_for, jit_options=INTERNAL, strict=False)
def _choose_scratch(model: Any) -> Any:
    if model.instance_class is Net:
        return lambda model: network_scratch(model)
    if model.instance_class is Guided:
        return lambda model: (
            scratch_for(model.learned),
            np.zeros((model.prior.registers, WIDTH)),
            vector(model.prior.results),
        )
    if model.instance_class is Sum:
        return lambda model: vector(
            3 * len(model.origin) + model.rbf_weights.shape[1] + model.fourier_weights.shape[1]
        )

    def for_body(model: Body) -> Any:
        n, width = model.form.n_states, len(model.form.scale)
        rows = vector(2 * width), vector(width), vector(width), equations.scratch_for(model.form)
        return (*rows, matrix(n, width), _residual_scratch(model.residual))

    return for_body


def _residual_scratch(residual: Sum | None) -> Any:
    """The room that `_add_residual` needs."""


@overload(_residual_scratch, jit_options=INTERNAL, strict=False)
def _choose_residual_scratch(residual: Any) -> Any:
    if residual == types.none:
        return lambda residual: None
    return lambda residual: (
        vector(len(residual.effect)),
        matrix(residual.effect.shape[1], residual.carry.shape[1]),
        scratch_for(residual),
    )


@compiled
def step(model: Model, both: Array, after: Array, jacobians: Array, bounds: Array) -> None:
    """One step of a single function, for blocks (blocks, ..., WIDTH) of states and actions.

    With `bounds` (2, size) the blocks are successive steps: each result is added to the next
    block's state, which is then clipped.
    """
    scratch, rows = scratch_for(model), view(both)
    for t in range(len(after)):
        advance(model, rows[t], view(after)[t], view(jacobians)[t], scratch)
        for j in range(bounds.shape[1]):
            moved = rows[t + 1, j] + view(after)[t, j]
            rows[t + 1, j] = lower(higher(moved, bounds[0, j]), bounds[1, j])
