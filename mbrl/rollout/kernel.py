"""The compiled rollout of one block of particles, and its adjoint.

An array whose last axis is `WIDTH` holds a value for each particle; `view` turns that axis into
a SIMD vector. `reference.py` computes the same in torch, and is the place to start reading.
"""

from typing import Any, NamedTuple

import numpy as np

from mbrl.core.compiling import compiled, inlined
from mbrl.core.errors import Array
from mbrl.core.simd import any_above, exp, higher, lower, splat, sqrt, tanh, view, zeros
from mbrl.models.compiled.expansion_kernel import distance, dot
from mbrl.models.compiled.step_kernel import Model, advance, embed, scratch_for, unembed

FAINT = 1e-14  # a law with less than this share for every particle is skipped, as most are


class Control(NamedTuple):
    """A `NetworkPolicy` whose network is a `GainSchedule`."""

    origin: Array
    gain: Array  # 1 / scale
    middle: Array
    reach: Array
    inverse_lengthscale: Array
    centres: Array
    offsets: Array
    gains: Array


class Frame(NamedTuple):
    """What every `Model` starts with. The adjoint needs no more, and so serves all kinds."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray | None


class Tape(NamedTuple):
    """What the forward pass leaves for the adjoint."""

    states: Array  # (T + 1, size, WIDTH); the first row is given
    pushes: Array  # (T, m, WIDTH): given, and added to the actions
    pre_tanh: Array  # (T, m, WIDTH)
    features: Array  # (T, f, WIDTH): the policy's inputs; any set-points among them are given
    seen: Array  # (T, size or less, WIDTH): those before the angles and the attitude are embedded
    shares: Array  # (T, k, WIDTH): of each of the policy's laws
    jacobians: Array  # (T, o, size + m, WIDTH): of the model's function; o = 0 if not wanted


@inlined
def _schedule(control: Control, features: Any, shares: Any, pre_tanh: Any, z: Any) -> None:
    for i in range(len(features)):
        z[i] = features[i] * control.inverse_lengthscale[i]
    nearest, total = splat(np.inf), splat(0.0)
    for k in range(len(shares)):
        shares[k] = distance(control.centres[k], z)
        nearest = lower(shares[k], nearest)
    for k in range(len(shares)):
        shares[k] = exp(0.5 * (nearest - shares[k]))
        total += shares[k]
    total = 1.0 / total
    for a in range(len(pre_tanh)):
        pre_tanh[a] = splat(0.0)
    for k in range(len(shares)):
        shares[k] *= total
        for a in range(len(pre_tanh) if any_above(shares[k], FAINT) else 0):
            law = dot(control.gains[k, a], features, splat(control.offsets[k, a]))
            pre_tanh[a] += shares[k] * law


@compiled
def forward(
    model: Model, control: Control, sensor: Array, process: Array, bounds: Array, tape: Tape
) -> None:
    """Fill `tape`, under sensor and process noise (T, size, WIDTH) and `bounds` (2, size)."""
    states, pre_tanh, features = view(tape.states), view(tape.pre_tanh), view(tape.features)
    size, m, seen = states.shape[1], pre_tanh.shape[1], len(control.origin)
    scratch, both, z = scratch_for(model), zeros(size + m), zeros(features.shape[1])
    for t in range(len(pre_tanh)):
        for j in range(seen):
            reading = states[t, j] + view(sensor)[t, j]
            features[t, j] = view(tape.seen)[t, j] = (reading - control.origin[j]) * control.gain[j]
        embed(features[t], seen, model.angles, model.attitude, z)
        _schedule(control, features[t], view(tape.shares)[t], pre_tanh[t], z)
        for j in range(size):
            both[j] = states[t, j]
        for a in range(m):
            action = control.middle[a] + control.reach[a] * tanh(pre_tanh[t, a])
            both[size + a] = action + view(tape.pushes)[t, a]
        advance(model, both, states[t + 1], view(tape.jacobians)[t], scratch)
        for j in range(size):
            moved = states[t + 1, j] + view(process)[t, j]
            states[t + 1, j] = lower(higher(moved, bounds[0, j]), bounds[1, j])


@compiled
def adjoint(
    model: Frame,
    control: Control,
    tape: Tape,
    to_states: Array,
    to_pre_tanh: Array,
    clip: Array,
    totals: tuple[Array, Array, Array, Array],
    to_pushes: Array,
) -> None:
    """Add to `totals` each particle's gradient in the four parts of the `GainSchedule`, and put
    that in the pushes in `to_pushes`.

    `to_states` and `to_pre_tanh` are a loss's gradients in those arrays of the tape. At each step
    the costate is shortened, if need be, until |costate · clip| ≤ 1.
    """
    pre_tanh, jacobians = view(tape.pre_tanh), view(tape.jacobians)
    size, m, seen = tape.states.shape[1], pre_tanh.shape[1], len(control.origin)
    costate, back, to_output = zeros(size), zeros(size + m), zeros(m)
    to_features, to_z = (
        zeros(len(control.inverse_lengthscale)),
        zeros(len(control.inverse_lengthscale)),
    )
    for t in range(len(pre_tanh) - 1, -1, -1):
        length = splat(0.0)
        for j in range(size):
            costate[j] = back[j] + view(to_states)[t + 1, j]
            length += (costate[j] * clip[j]) * (costate[j] * clip[j])
        shrink = 1.0 / higher(sqrt(length), 1.0)
        for i in range(size + m):
            back[i] = shrink * dot(model.carry[:, i], costate, splat(0.0))
        for o in range(model.effect.shape[1]):
            weight = shrink * dot(model.effect[:, o], costate, splat(0.0))
            for i in range(size + m):
                back[i] += weight * jacobians[t, o, i]
        for a in range(m):
            slope = control.reach[a] * (1.0 - tanh(pre_tanh[t, a]) * tanh(pre_tanh[t, a]))
            to_output[a] = view(to_pre_tanh)[t, a] + slope * back[size + a]
            view(to_pushes)[t, a] = back[size + a]
        features = view(tape.features)[t]
        _schedule_adjoint(
            control,
            features,
            view(tape.shares)[t],
            pre_tanh[t],
            to_output,
            to_features,
            to_z,
            totals,
        )
        unembed(to_features, features, view(tape.seen)[t], model.angles, model.attitude, to_z)
        for j in range(seen):
            back[j] += to_features[j] * control.gain[j]


@inlined
def _schedule_adjoint(
    control: Control,
    features: Any,
    shares: Any,
    pre_tanh: Any,
    to_output: Any,
    to_features: Any,
    to_z: Any,
    totals: tuple[Array, Array, Array, Array],
) -> None:
    """From the gradient in `pre_tanh`, `to_output`, to those in the features and the parameters."""
    inverse_lengthscale = view(totals[0])
    centres = view(totals[1])
    offsets = view(totals[2])
    gains = view(totals[3])
    for i in range(len(features)):
        to_features[i] = to_z[i] = splat(0.0)
    for k in range(len(shares)):
        if not any_above(shares[k], FAINT):
            continue
        to_exponent = splat(0.0)
        for a in range(len(pre_tanh)):
            to_law = shares[k] * to_output[a]
            law = dot(control.gains[k, a], features, splat(control.offsets[k, a]))
            to_exponent += to_law * (law - pre_tanh[a])
            offsets[k, a] += to_law
            for i in range(len(features)):
                gains[k, a, i] += to_law * features[i]
                to_features[i] += to_law * control.gains[k, a, i]
        for i in range(len(features)):
            pull = to_exponent * (
                features[i] * control.inverse_lengthscale[i] - control.centres[k, i]
            )
            centres[k, i] += pull
            to_z[i] -= pull
    for i in range(len(features)):
        inverse_lengthscale[i] += to_z[i] * features[i]
        to_features[i] += to_z[i] * control.inverse_lengthscale[i]
