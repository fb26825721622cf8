"""An `Expansion` with its gradient, compiled for a SIMD vector of particles."""

from typing import Any, NamedTuple

import numpy as np

from mbrl.core.compiling import inlined
from mbrl.core.errors import Array
from mbrl.core.simd import exp, sincos, splat, view


class Sum(NamedTuple):
    """A `Transition` through an `Expansion`, with the particles last in its weights.

    Each output's kernel sees only some inputs. Its centres and frequencies have those first.
    """

    carry: Array
    effect: Array
    angles: np.ndarray  # their places in the extended state
    attitude: np.ndarray | None  # None leaves the code for rotations out
    order: np.ndarray  # (o, i): of the inputs
    counts: np.ndarray  # (o, 2): of the inputs that the kernel sees, and of the centres in use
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


@inlined
def dot(numbers: Array, values: Any, total: Any) -> Any:
    for i in range(len(numbers)):
        total += numbers[i] * values[i]
    return total


@inlined
def distance(centre: Array, z: Any) -> Any:
    total = splat(0.0)
    for i in range(len(z)):
        total += (z[i] - centre[i]) * (z[i] - centre[i])
    return total


@inlined
def output(model: Sum, o: int, x: Any, gradient: Any, scratch: Any) -> Any:
    """Output `o` of the expansion at `x`, with its `gradient` unless that is empty."""
    slopes, rbf_weights = view(model.slopes)[o], view(model.rbf_weights)[o]
    fourier_weights, order = view(model.fourier_weights)[o], model.order[o]
    centres, frequencies = model.centres[o], model.frequencies[o]
    seen, n_rbf, n_fourier = model.counts[o, 0], model.counts[o, 1], len(fourier_weights)
    z, terms = scratch[:seen], scratch[len(x) :]
    value, height = splat(model.offset[o]), splat(0.0)
    for i in range(len(x)):
        value += slopes[i] * (x[i] - model.origin[i])
    for k in range(seen):
        z[k] = (x[order[k]] - model.origin[order[k]]) * model.inverse_lengthscale[o, order[k]]
    # Short loops without long chains of dependence keep the processor's pipelines full.
    for b in range(n_rbf):
        terms[b] = distance(centres[b], z)
    for w in range(n_fourier):
        phase = splat(model.phases[o, w])
        for k in range(seen):
            phase += frequencies[w, k] * z[k]
        terms[n_rbf + w] = phase
    for b in range(n_rbf):
        terms[b] = rbf_weights[b] * exp(-0.5 * terms[b])
        height += terms[b]
    if len(gradient) == 0:
        for w in range(n_fourier):
            value += fourier_weights[w] * sincos(terms[n_rbf + w])[1]
        return value + height
    for w in range(n_fourier):
        sine, cosine = sincos(terms[n_rbf + w])
        terms[n_rbf + w] = fourier_weights[w] * sine
        value += fourier_weights[w] * cosine
    for i in range(len(x)):
        gradient[i] = slopes[i]
    for k in range(seen):
        towards, away = splat(0.0), z[k] * height
        for b in range(n_rbf):
            towards += centres[b, k] * terms[b]
        for w in range(n_fourier):
            away += frequencies[w, k] * terms[n_rbf + w]
        gradient[order[k]] += (towards - away) * model.inverse_lengthscale[o, order[k]]
    return value + height
