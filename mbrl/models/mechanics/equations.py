"""One control period of Lagrange's equations, compiled, with coefficients for each lane."""

from typing import Any, NamedTuple

import numpy as np

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.core.simd import higher, inlined, internal, sincos, splat, vector, view

NUDGE = 1e-7  # of a finite difference, in the inputs' scale


class Form(NamedTuple):
    """The equations' shape, for k joints.

    The coefficients follow each other in this order: the lower triangle of M's constant term; for
    each harmonic, the pairs (of cos, of sin) for V and then for M's lower triangle; F by rows.
    """

    positions: np.ndarray  # (k,): their places in the state
    velocities: np.ndarray  # (k,)
    harmonics: Array  # (h, k): how many times each angle counts
    dt: float
    substeps: int  # of the classical Runge-Kutta method
    scale: Array  # (2k + m,): of the state and the action


@internal
def _accelerate(form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any) -> None:
    """The `rate` (2k,) of the state, at the state and action `z`. `inertia` (k²,) is scratch."""
    q, v, k, at = form.positions, form.velocities, len(form.positions), 0
    for i in range(k):
        rate[q[i]], rate[v[i]] = z[v[i]], splat(0.0)  # the latter gathers the force at first
        for j in range(i + 1):
            inertia[i * k + j] = coefficients[at]
            at += 1
    for h in range(len(form.harmonics)):
        phase, turning = splat(0.0), splat(0.0)
        for i in range(k):
            phase += form.harmonics[h, i] * z[q[i]]
            turning += form.harmonics[h, i] * z[v[i]]
        sine, cosine = sincos(phase)
        along_phase = coefficients[at] * sine - coefficients[at + 1] * cosine  # ∂(T − V)/∂phase
        at += 2
        for i in range(k):
            for j in range(i + 1):
                inertia[i * k + j] += coefficients[at] * cosine + coefficients[at + 1] * sine
                slope = coefficients[at + 1] * cosine - coefficients[at] * sine
                at += 2
                rate[v[i]] -= turning * slope * z[v[j]]
                if j < i:
                    rate[v[j]] -= turning * slope * z[v[i]]
                along_phase += (1.0 if j < i else 0.5) * slope * z[v[i]] * z[v[j]]
        for i in range(k):
            rate[v[i]] += form.harmonics[h, i] * along_phase
    for i in range(k):
        for j in range(len(z)):
            rate[v[i]] += coefficients[at + j] * z[j]
        rate[v[i]] += coefficients[at + len(z)]
        at += len(z) + 1
    _solve(inertia, rate, v, form.scale)


@inlined
def _solve(lower: Any, x: Any, places: np.ndarray, scale: Array) -> None:
    """x[places] ← M⁻¹ x[places] by elimination, from M's `lower` triangle, which is used up."""
    k = len(places)
    for j in range(k):
        # An inertia that isn't positive gives a wild but finite step, which a fit then refuses.
        lower[j * k + j] = 1.0 / higher(lower[j * k + j], 1e-4 / scale[places[j]] ** 2)
        for i in range(j + 1, k):
            factor = lower[i * k + j] * lower[j * k + j]
            x[places[i]] -= factor * x[places[j]]
            for other in range(j + 1, i + 1):
                lower[i * k + other] -= factor * lower[other * k + j]
    for j in range(k - 1, -1, -1):
        for i in range(j + 1, k):
            x[places[j]] -= lower[i * k + j] * x[places[i]]
        x[places[j]] *= lower[j * k + j]


@inlined
def scratch_for(form: Form) -> Any:
    return vector(5 * len(form.scale) + len(form.positions) ** 2)


@internal
def _integrate(form: Form, coefficients: Any, both: Any, after: Any, scratch: Any) -> None:
    width, n, h = len(both), len(after), form.dt / form.substeps
    z, rate, total = scratch[:width], scratch[width : 2 * width], scratch[2 * width :]
    for j in range(width):
        z[j] = both[j]
    for _ in range(form.substeps):
        for j in range(n):
            total[j] = after[j] = z[j]
        for weight, ahead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
            _accelerate(form, coefficients, z, rate, scratch[5 * width :])
            for j in range(n):
                total[j] += (h * weight) * rate[j]
                z[j] = after[j] + (h * ahead) * rate[j]
        for j in range(n):
            after[j] = z[j] = total[j]


@internal
def advance(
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


@compiled
def next_states(form: Form, coefficients: Array, both: Array, after: Array) -> None:
    """`after` (b, rows, n, WIDTH), from `both` (rows, n + m) and `coefficients` (b, c, WIDTH)."""
    scratch, z = scratch_for(form), vector(both.shape[1])
    for block in range(len(coefficients)):
        for row in range(len(both)):
            for j in range(len(z)):
                z[j] = splat(both[row, j])
            _integrate(form, view(coefficients)[block], z, view(after)[block, row], scratch)
