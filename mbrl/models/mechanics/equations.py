"""One control period of a mechanism, compiled, with other coefficients for each particle."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from mbrl.core.compiling import INTERNAL, allocating, compiled, inlined, internal
from mbrl.core.errors import Array
from mbrl.core.simd import exp, higher, lower, splat, sqrt, view, zeros
from mbrl.models.mechanics.form import Form

NUDGE = 1e-7  # of a finite difference, in the inputs' scale
SLIP = 0.01  # dry friction changes its sign within this share of a velocity's scale
TINY = 1e-100
ROOM = 24


def forces(form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any, scratch: Any) -> None:
    """At the state and the motors' outputs `z`: ẋ in `rate` (n,), with M v̇ in place of v̇, and M's
    lower triangle in `inertia` (k²,). `scratch` holds `ROOM` numbers for each entry of `z`.
    """


def forces_of(kind: type) -> Callable[[Any], Any]:
    """A decorator for the `forces` of one kind of `Terms`. Each kind compiles when first used."""

    def register(function: Any) -> Any:
        @overload(forces, jit_options=INTERNAL, strict=False)
        def choose(form: Any, coefficients: Any, z: Any, rate: Any, inertia: Any, room: Any) -> Any:
            return function if form[0].instance_class is kind else None

        return function

    return register


@inlined
def _with_friction(
    form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any, scratch: Any
) -> None:
    forces(form, coefficients, z, rate, inertia, scratch)
    v, k = form.velocities, len(form.velocities)
    at = len(coefficients) - 3 * (len(z) - form.n_states) - k
    for i in range(k):
        dry = coefficients[at + i]
        # No narrower than friction's effect in one substep, or the integration would chatter.
        width = dry * (form.dt / form.substeps) / higher(inertia[i * k + i], TINY)
        width += SLIP * form.softness**2 * form.scale[v[i]]
        rate[v[i]] -= dry * z[v[i]] / sqrt(z[v[i]] * z[v[i]] + width * width)


@inlined
def _solve(form: Form, matrix: Any, x: Any) -> None:
    """x ← M⁻¹ x at the velocities, by elimination. M's lower triangle in `matrix` is used up."""
    places, k = form.velocities, len(form.velocities)
    for j in range(k):
        # An inertia that isn't positive gives a wild but finite step, which a fit then refuses.
        least = form.least_inertia / form.scale[places[j]] ** 2
        matrix[j * k + j] = 1.0 / higher(matrix[j * k + j], least)
        for i in range(j + 1, k):
            factor = matrix[i * k + j] * matrix[j * k + j]
            x[places[i]] -= factor * x[places[j]]
            for other in range(j + 1, i + 1):
                matrix[i * k + other] -= factor * matrix[other * k + j]
    for j in range(k - 1, -1, -1):
        for i in range(j + 1, k):
            x[places[j]] -= matrix[i * k + j] * x[places[i]]
        x[places[j]] *= matrix[j * k + j]


@inlined
def _normalise(x: Any, places: np.ndarray) -> None:
    square = splat(TINY)
    for place in places:
        square += x[place] * x[place]
    shrink = 1.0 / sqrt(square)
    for place in places:
        x[place] *= shrink


@allocating
def scratch_for(form: Form) -> Any:
    return zeros((8 + ROOM) * len(form.scale) + len(form.velocities) ** 2)


@internal
def integrate(form: Form, coefficients: Any, both: Any, after: Any, scratch: Any) -> None:
    """From the state and the motors' mean outputs in `both`, to the state `after` a step."""
    width, n, h = len(both), len(after), form.dt / form.substeps
    z, rate, total = scratch[:width], scratch[width : 2 * width], scratch[2 * width :]
    room, inertia = scratch[5 * width :], scratch[(5 + ROOM) * width :]
    for j in range(width):
        z[j] = both[j]
    for _ in range(form.substeps):
        for j in range(n):
            total[j] = after[j] = z[j]
        for weight, ahead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
            _with_friction(form, coefficients, z, rate, inertia, room)
            _solve(form, inertia, rate)
            for j in range(n):
                total[j] += (h * weight) * rate[j]
                z[j] = after[j] + (h * ahead) * rate[j]
        if len(form.attitude):
            _normalise(total, form.attitude)
        for j in range(n):
            after[j] = z[j] = total[j]


@inlined
def differentiate(
    form: Form, coefficients: Any, both: Any, after: Any, jacobian: Any, scratch: Any
) -> None:
    """The `jacobian` (n, n + m) of the change that `integrate` found, by forward differences."""
    width, n = len(both), len(after)
    nudged, moved = scratch[3 * width : 4 * width], scratch[4 * width : 4 * width + n]
    for i in range(width):
        for j in range(width):
            nudged[j] = both[j] + (NUDGE * form.scale[i] if i == j else 0.0)
        integrate(form, coefficients, nudged, moved, scratch)
        for j in range(n):
            jacobian[j, i] = (moved[j] - after[j]) * (1 / (NUDGE * form.scale[i]))
    for j in range(n):
        jacobian[j, j] -= 1.0


@inlined
def actuate(form: Form, coefficients: Any, i: int, command: Any, motor: Any, time: float) -> Any:
    """Motor i under `command` for `time` [s], from the output `motor`.

    Returns its mean output, its last, the slope of its set-point in the command, and the shares
    of the first output that are left in the mean and in the last.
    """
    m = len(form.scale) - form.n_states
    at = len(coefficients) - 3 * m + i
    dead, most = coefficients[at], 1.0 / higher(coefficients[at + m], TINY)
    nudge = NUDGE * form.scale[len(form.scale) - m + i]
    target = _set_point(command, dead, most, form.softness)
    slope = (_set_point(command + nudge, dead, most, form.softness) - target) * (1 / nudge)
    lags = time / higher(coefficients[at + 2 * m], TINY)
    last = exp(0.0 - lags)
    mean = (1.0 - last) / lags
    return target + mean * (motor - target), target + last * (motor - target), slope, mean, last


@inlined
def _set_point(command: Any, dead: Any, most: Any, softness: float) -> Any:
    command = lower(higher(command, 0.0 - most), most)
    return command - lower(higher(command * (1 / softness), 0.0 - dead), dead)


@compiled
def shoot(form: Form, coefficients: Array, states: Array, commands: Array, paths: Array) -> None:
    """Simulate segments in place, with other coefficients (b, c, WIDTH) in each lane.

    `states` (b, segments, n + m, WIDTH) end with the motors' outputs. A step takes the mean of
    several `commands` (b, segments, before + T, each, m, WIDTH). Those before only warm the motors
    up, and the others fill `paths` (b, segments, T, n, WIDTH). Blocks that are missing from the
    coefficients or the commands repeat the first ones.
    """
    (_, segments, steps, each, m, _), n = commands.shape, form.n_states
    scratch, z, before = scratch_for(form), zeros(n + m), steps - paths.shape[2]
    for block in range(len(states)):
        own = view(coefficients)[block % len(coefficients)]
        for segment in range(segments):
            state = view(states)[block, segment]
            for t in range(steps):
                sent = view(commands)[block % len(commands), segment, t]
                for i in range(m):
                    z[n + i] = splat(0.0)
                    for part in range(each):
                        out = actuate(form, own, i, sent[part, i], state[n + i], form.dt / each)
                        z[n + i] += out[0] * (1 / each)
                        state[n + i] = out[1]
                if t >= before:
                    after = view(paths)[block, segment, t - before]
                    for j in range(n):
                        z[j] = state[j]
                    integrate(form, own, z, after, scratch)
                    for j in range(n):
                        state[j] = after[j]


@compiled
def imbalance(form: Form, coefficients: Array, rows: Array, pushes: Array, out: Array) -> None:
    """M v̇ less the forces, (b, rows, k, WIDTH), at `rows` (rows, n + m) with these v̇ (rows, k)."""
    k, z = len(form.positions), zeros(rows.shape[1])
    rate, inertia, room = zeros(form.n_states), zeros(k * k), zeros(ROOM * len(z))
    for block in range(len(coefficients)):
        for t in range(len(rows)):
            for j in range(len(z)):
                z[j] = splat(rows[t, j])
            _with_friction(form, view(coefficients)[block], z, rate, inertia, room)
            for i in range(k):
                total = 0.0 - rate[form.velocities[i]]
                for j in range(k):
                    total += inertia[i * k + j if j < i else j * k + i] * pushes[t, j]
                view(out)[block, t, i] = total
