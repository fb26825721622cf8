"""One control period of a mechanism, compiled, with coefficients for each lane."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.core.simd import (
    INTERNAL,
    exp,
    higher,
    inlined,
    internal,
    lower,
    splat,
    sqrt,
    vector,
    view,
)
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


@inlined
def scratch_for(form: Form) -> Any:
    return vector((8 + ROOM) * len(form.scale) + len(form.velocities) ** 2)


@internal
def _integrate(form: Form, coefficients: Any, both: Any, after: Any, scratch: Any) -> None:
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


@internal
def _advance(
    form: Form, coefficients: Any, both: Any, after: Any, jacobian: Any, scratch: Any
) -> None:
    """The next state, and by forward differences the `jacobian` (n, n + m) of its change.

    That is most of the work, and is skipped for a `jacobian` without rows.
    """
    width, n = len(both), len(after)
    nudged, moved = scratch[3 * width : 4 * width], scratch[4 * width : 4 * width + n]
    _integrate(form, coefficients, both, after, scratch)
    if len(jacobian) == 0:
        return
    for i in range(width):
        for j in range(width):
            nudged[j] = both[j] + (NUDGE * form.scale[i] if i == j else 0.0)
        _integrate(form, coefficients, nudged, moved, scratch)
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


@internal
def advance(
    form: Form, coefficients: Any, row: Any, z: Any, after: Any, slopes: Any, scratch: Any
) -> None:
    """From a `row` of the state, the motors' outputs and their commands (n + 2m,), to the first
    two `after` a step.

    It leaves the state and the mean outputs in `z`, the state's Jacobian in those in `slopes`
    (n, n + m) unless that has no rows, and the motors' own slopes at the end of `scratch`.
    """
    n = form.n_states
    m, own = len(z) - n, scratch[len(scratch) - 3 * (len(z) - n) :]
    for j in range(n):
        z[j] = row[j]
    for i in range(m):
        out = actuate(form, coefficients, i, row[n + m + i], row[n + i], form.dt)
        z[n + i], after[n + i], own[3 * i], own[3 * i + 1], own[3 * i + 2] = out
    _advance(form, coefficients, z, after[:n], slopes, scratch)


@compiled
def run(form: Form, coefficients: Array, states: Array, commands: Array, slopes: Array) -> None:
    """Step `states` (b, n + m, WIDTH), with the motors' outputs, through `commands` (b, T, m,
    WIDTH) in place. `slopes` (b, n or 0, n + m, WIDTH) are the last step's, as in `advance`.
    """
    width, m = states.shape[1], commands.shape[2]
    scratch, row, z = scratch_for(form), vector(width + m), vector(width)
    for block in range(len(states)):
        own, state = view(coefficients)[block % len(coefficients)], view(states)[block]
        for t in range(commands.shape[1]):
            for j in range(width):
                row[j] = state[j]
            for i in range(m):
                row[width + i] = view(commands)[block, t, i]
            advance(form, own, row, z, state, view(slopes)[block], scratch)


@compiled
def shoot(form: Form, coefficients: Array, starts: Array, commands: Array, paths: Array) -> None:
    """Simulate segments, with other coefficients (b, c, WIDTH) and starts in each lane.

    `starts` is (b, segments, n, WIDTH) and `paths` (b, segments, T, n, WIDTH). A step takes the
    mean of several `commands` (segments, T + before, each, m), and those before warm the motors up.
    """
    (_, steps, each, m), n = commands.shape, starts.shape[2]
    scratch, z, motors = scratch_for(form), vector(n + m), vector(m)
    before = steps - paths.shape[2]
    for block in range(len(coefficients)):
        own = view(coefficients)[block]
        for segment in range(len(commands)):
            for j in range(n):
                z[j] = view(starts)[block, segment, j]
            for i in range(m):
                motors[i] = splat(commands[segment, 0, 0, i])
            for t in range(steps):
                for i in range(m):
                    z[n + i] = splat(0.0)
                    for part in range(each):
                        command = splat(commands[segment, t, part, i])
                        out = actuate(form, own, i, command, motors[i], form.dt / each)
                        z[n + i] += out[0] * (1 / each)
                        motors[i] = out[1]
                if t >= before:
                    after = view(paths)[block, segment, t - before]
                    _integrate(form, own, z, after, scratch)
                    for j in range(n):
                        z[j] = after[j]


@compiled
def imbalance(form: Form, coefficients: Array, rows: Array, pushes: Array, out: Array) -> None:
    """M v̇ less the forces, (b, rows, k, WIDTH), at `rows` (rows, n + m) with these v̇ (rows, k)."""
    k, z = len(form.positions), vector(rows.shape[1])
    rate, inertia, room = vector(form.n_states), vector(k * k), vector(ROOM * len(z))
    for block in range(len(coefficients)):
        for t in range(len(rows)):
            for j in range(len(z)):
                z[j] = splat(rows[t, j])
            _with_friction(form, view(coefficients)[block], z, rate, inertia, room)
            for i in range(k):
                total = 0.0 - rate[form.velocities[i]]
                for j in range(k):
                    total += inertia[max(i, j) * k + min(i, j)] * pushes[t, j]
                view(out)[block, t, i] = total
