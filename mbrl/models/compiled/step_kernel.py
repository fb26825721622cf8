"""One compiled step of a model with its Jacobian, on a SIMD vector of particles."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from mbrl.core.compiling import ALLOCATING, INTERNAL, compiled, inlined, internal
from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, higher, lower, sincos, splat, tanh, view, zeros
from mbrl.models.compiled.expansion_kernel import Sum, dot, output
from mbrl.models.compiled.network_kernel import Net, evaluate, network_scratch
from mbrl.models.compiled.program_kernel import Program, execute
from mbrl.models.mechanics import equations
from mbrl.models.mechanics.form import Form
from mbrl.models.mechanics.free_body.terms import rotation_entries
from mbrl.system.rotations import ENTRIES, TINY


class Body(NamedTuple):
    """A `Transition` through a `MechanismStep`, with the particles last in its coefficients."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray | None
    form: Form
    coefficients: Array
    command: int  # where the action that reaches the motors stands in (s, u)
    residual: Sum | None  # whose carry is 0


class WithPhysics(NamedTuple):
    """A `Transition` through an `Expansion` over a user's equations."""

    carry: Array
    effect: Array
    angles: np.ndarray
    attitude: np.ndarray | None
    learned: Sum
    prior: Program  # from (s, u) to its values, and then its Jacobian by rows


Model = Sum | Body | Net | WithPhysics


@inlined
def embed(values: Any, size: int, angles: np.ndarray, attitude: Any, spare: Any) -> None:
    """In place, as `StateSpace.features` on the first `size` values. `spare` (9,) is scratch."""
    for k in range(len(angles)):
        values[angles[k]], values[size + k] = sincos(values[angles[k]])
    if attitude is not None:
        rotation_entries(values, attitude, spare)
        for i in range(9):
            values[attitude[i] if i < 4 else size + len(angles) + i - 4] = spare[i]


@inlined
def unembed(
    gradient: Any, embedded: Any, plain: Any, angles: np.ndarray, attitude: Any, spare: Any
) -> None:
    """In place, a gradient in the `embedded` values to one in the `plain` ones."""
    size = len(plain)
    for k in range(len(angles)):
        sine, cosine = angles[k], size + k
        gradient[sine] = gradient[sine] * embedded[cosine] - gradient[cosine] * embedded[sine]
    if attitude is not None:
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


def _advance_sum(model: Sum, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """The next state from the state and action in `both`, and the expansion's Jacobian."""
    width, inputs = len(both), len(model.origin)
    x, gradient, room = scratch
    gradient = gradient[: inputs if len(jacobian) else 0]
    for i in range(width):
        x[i] = both[i]
    embed(x, width, model.angles, model.attitude, room)
    given = inputs - len(model.signs)
    for k in range(len(model.signs)):
        x[given + k] = tanh(dot(model.signs[k], x, splat(0.0)))
    for j in range(len(after)):
        after[j] = dot(model.carry[j], both, splat(0.0))
    for o in range(len(model.offset)):
        value = output(model, o, x, gradient, room)
        if len(jacobian):
            for k in range(len(model.signs)):
                slope = gradient[given + k] * (1.0 - x[given + k] * x[given + k])
                for i in range(given):
                    gradient[i] += model.signs[k, i] * slope
            unembed(gradient, x, both, model.angles, model.attitude, room)
            for i in range(width):
                jacobian[o, i] = gradient[i]
        for j in range(len(after)):
            after[j] += model.effect[j, o] * value


def _advance_with_physics(
    model: WithPhysics, both: Any, after: Any, jacobian: Any, scratch: Any
) -> None:
    own, registers, results = scratch
    advance(model.learned, both, after, jacobian, own)
    execute(model.prior, both, results, registers)
    for j in range(len(after)):
        after[j] = dot(model.effect[j], results, after[j])
    for o in range(len(jacobian)):
        for i in range(len(both)):
            jacobian[o, i] += results[len(jacobian) + o * len(both) + i]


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


def _advance_body(model: Body, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """The next state from `both`, and the Jacobian of the change in the state and the motors."""
    form, coefficients, command = model.form, view(model.coefficients), model.command
    n, m = form.n_states, len(form.scale) - form.n_states
    z, motors, slopes, own, for_residual = scratch
    lagging, moved = model.effect.shape[1] > n, after[:n]
    for j in range(model.effect.shape[1], len(after)):
        after[j] = dot(model.carry[j], both, splat(0.0))
    for j in range(n):
        z[j] = both[j]
    for i in range(m):
        output = both[n + i if lagging else command + i]
        out = equations.actuate(form, coefficients, i, both[command + i], output, form.dt)
        z[n + i], last, motors[3 * i], motors[3 * i + 1], motors[3 * i + 2] = out
        if lagging:
            after[n + i] = last
    equations.integrate(form, coefficients, z, moved, own)
    if len(jacobian):
        equations.differentiate(form, coefficients, z, moved, slopes, own)
    _add_residual(model.residual, z, moved, slopes, len(jacobian) > 0, for_residual)
    if len(jacobian) == 0:
        return
    for j in range(len(jacobian)):
        for i in range(len(both)):
            jacobian[j, i] = slopes[j, i] if j < n and i < n else splat(0.0)
    for i in range(m):  # the chain rule, through each motor
        slope, in_mean, in_last = motors[3 * i], motors[3 * i + 1], motors[3 * i + 2]
        for j in range(n):
            share = (1.0 - in_mean) if lagging else splat(1.0)
            jacobian[j, command + i] = slopes[j, n + i] * share * slope
            if lagging:
                jacobian[j, n + i] = slopes[j, n + i] * in_mean
        if lagging:
            jacobian[n + i, n + i] = in_last - 1.0
            jacobian[n + i, command + i] = (1.0 - in_last) * slope


@internal
def _add_residual(residual: Any, z: Any, moved: Any, slopes: Any, wanted: bool, room: Any) -> None:
    """Add any residual's change at `z` to the next state, and if `wanted` its `slopes`."""
    if residual is not None:
        change, rows, own = room
        advance(residual, z, change, rows[: len(rows) if wanted else 0], own)
        for j in range(len(change)):
            moved[j] += change[j]
        for j in range(len(slopes) if wanted else 0):
            for i in range(len(z)):
                for o in range(len(rows)):
                    slopes[j, i] += residual.effect[j, o] * rows[o, i]


def _sum_scratch(model: Sum) -> Any:
    inputs, terms = len(model.origin), model.rbf_weights.shape[1] + model.fourier_weights.shape[1]
    return zeros(inputs), zeros(inputs), zeros(inputs + terms + 9)


def _physics_scratch(model: WithPhysics) -> Any:
    registers = np.zeros((model.prior.registers, WIDTH))
    return scratch_for(model.learned), registers, zeros(model.prior.results)


def _body_scratch(model: Body) -> Any:
    n, width = model.form.n_states, len(model.form.scale)
    own, for_residual = equations.scratch_for(model.form), _residual_scratch(model.residual)
    return zeros(width), zeros(3 * (width - n)), zeros(n, width), own, for_residual


def _residual_scratch(residual: Sum | None) -> Any:
    """The room that `_add_residual` needs."""


@overload(_residual_scratch, jit_options=ALLOCATING, strict=False)
def _choose_residual_scratch(residual: Any) -> Any:
    if residual == types.none:
        return lambda residual: None
    return lambda residual: (
        zeros(len(residual.effect)),
        zeros(residual.effect.shape[1], residual.carry.shape[1]),
        scratch_for(residual),
    )


_KINDS: dict[type, tuple[Any, Any]] = {
    Sum: (_advance_sum, _sum_scratch),
    Body: (_advance_body, _body_scratch),
    Net: (_advance_net, network_scratch),
    WithPhysics: (_advance_with_physics, _physics_scratch),
}


def advance(model: Model, both: Any, after: Any, jacobian: Any, scratch: Any) -> None:
    """One step of any kind of model. Each kind compiles separately, when it is first used."""


def scratch_for(model: Model) -> Any:
    """The room that `advance` needs."""


@overload(advance, jit_options=INTERNAL, strict=False)
def _choose_advance(model: Any, both: Any, after: Any, jacobian: Any, scratch: Any) -> Any:
    return _KINDS[model.instance_class][0]


@overload(scratch_for, jit_options=ALLOCATING, strict=False)
def _choose_scratch(model: Any) -> Any:
    return _KINDS[model.instance_class][1]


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
