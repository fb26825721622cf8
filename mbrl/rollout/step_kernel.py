"""One compiled step of a model with its Jacobian, on a SIMD vector of particles."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.core.simd import (
    INTERNAL,
    exp,
    inlined,
    internal,
    sincos,
    splat,
    tanh,
    vector,
    view,
)
from mbrl.models.mechanics import equations


class Sum(NamedTuple):
    """A `Transition` through an `Expansion`, with the particles last in its weights."""

    carry: Array
    effect: Array
    angles: np.ndarray  # their places in the extended state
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
    """A `Transition` through a `Mechanism`, with the particles last in its coefficients."""

    carry: Array
    effect: Array
    angles: np.ndarray
    form: equations.Form
    coefficients: Array


Model = Sum | Body


@inlined
def embed(values: Any, size: int, angles: np.ndarray) -> None:
    """In place, as `StateSpace.features` on the first `size` values."""
    for k in range(len(angles)):
        values[angles[k]], values[size + k] = sincos(values[angles[k]])


@inlined
def unembed(gradient: Any, embedded: Any, size: int, angles: np.ndarray) -> None:
    """In place, a gradient in the embedded values to one in the first `size` plain ones."""
    for k in range(len(angles)):
        sine, cosine = angles[k], size + k
        gradient[sine] = gradient[sine] * embedded[cosine] - gradient[cosine] * embedded[sine]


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
    embed(x, width, model.angles)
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
            unembed(gradient, x, width, model.angles)
            for i in range(width):
                jacobian[o, i] = gradient[i]
        for j in range(len(after)):
            after[j] += model.effect[j, o] * value


def advance(model: Model, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """One step of either kind of model. Each kind compiles separately, when it is first used."""


def scratch_for(model: Model) -> Any:
    """The room that `advance` needs."""


@overload(advance, jit_options=INTERNAL, strict=False)
def _choose_advance(model: Any, both: Any, after: Any, jacobian: Any, scratch: Any) -> Any:
    if model.instance_class is Sum:
        return lambda model, both, after, jacobian, scratch: _advance_sum(
            model, both, after, jacobian, scratch
        )
    return lambda model, both, after, jacobian, scratch: equations.advance(
        model.form, view(model.coefficients), both, after, jacobian, scratch
    )


@overload(scratch_for, jit_options=INTERNAL, strict=False)
def _choose_scratch(model: Any) -> Any:
    if model.instance_class is Sum:
        return lambda model: vector(
            3 * len(model.origin) + model.rbf_weights.shape[1] + model.fourier_weights.shape[1]
        )
    return lambda model: equations.scratch_for(model.form)


@compiled
def step(model: Model, both: Array, after: Array, jacobians: Array) -> None:
    """One step of a single function, for blocks (blocks, ..., WIDTH) of states and actions."""
    scratch = scratch_for(model)
    for block in range(len(both)):
        advance(model, view(both)[block], view(after)[block], view(jacobians)[block], scratch)
