"""Spatial vector algebra, and the outward pass of the recursive Newton-Euler algorithm, compiled.

Vectors in space are tuples of three, which stay in registers.
"""

from typing import Any

from mbrl.core.compiling import inlined
from mbrl.core.simd import sincos, splat

# Where a body's numbers stand in the scratch. From MOMENTS on, they add up over its descendants.
AXES, PLACE, VELOCITY, ACCELERATION, SCREW, MOMENTS, FIRST_MOMENT, MASS, WRENCH, BODY = (
    *(0, 9, 12, 18, 24),
    *(30, 36, 39, 40, 46),
)


@inlined
def load(values: Any, at: int) -> Any:
    return values[at], values[at + 1], values[at + 2]


@inlined
def _store(values: Any, at: int, a: Any) -> None:
    values[at], values[at + 1], values[at + 2] = a


@inlined
def _times(s: Any, a: Any) -> Any:
    return s * a[0], s * a[1], s * a[2]


@inlined
def _plus(total: Any, s: Any, a: Any) -> Any:
    return total[0] + s * a[0], total[1] + s * a[1], total[2] + s * a[2]


@inlined
def _plus_cross(total: Any, a: Any, b: Any) -> Any:
    return (
        total[0] + a[1] * b[2] - a[2] * b[1],
        total[1] + a[2] * b[0] - a[0] * b[2],
        total[2] + a[0] * b[1] - a[1] * b[0],
    )


@inlined
def _along(axes: Any, a: Any) -> Any:
    """The matrix with these three columns, times `a`."""
    return _plus(_plus(_times(a[0], axes[0]), a[1], axes[1]), a[2], axes[2])


@inlined
def power(scratch: Any, at: int, torque: Any, force: Any) -> Any:
    """Of a wrench, on the screw that stands `at`."""
    total = splat(0.0)
    for i in range(3):
        total += scratch[at + i] * torque[i] + scratch[at + 3 + i] * force[i]
    return total


@inlined
def momentum(scratch: Any, at: int, spin: Any, speed: Any) -> Any:
    """The spatial inertia of the body that stands `at`, times a motion."""
    (xx, yy, zz), (yz, zx, xy) = load(scratch, at + MOMENTS), load(scratch, at + MOMENTS + 3)
    first = load(scratch, at + FIRST_MOMENT)
    angular = _plus_cross(_along(((xx, xy, zx), (xy, yy, yz), (zx, yz, zz)), spin), first, speed)
    return angular, _plus_cross(_times(scratch[at + MASS], speed), spin, first)


@inlined
def _place_inertia(scratch: Any, at: int, axes: Any, place: Any, factor: Any, first: int) -> None:
    """Store the inertia whose L begins at `factor[first]`, as seen from the world's origin."""
    a = _times(factor[first], axes[0])
    b = _plus(_times(factor[first + 1], axes[0]), factor[first + 2], axes[1])
    c, root = _along(axes, load(factor, first + 3)), factor[first + 9]
    d = _plus(_along(axes, load(factor, first + 6)), root, place)
    xx, xy, zx = _plus(_along((a, b, c), (a[0], b[0], c[0])), d[0], d)
    _, yy, yz = _plus(_along((a, b, c), (a[1], b[1], c[1])), d[1], d)
    zz = a[2] * a[2] + b[2] * b[2] + c[2] * c[2] + d[2] * d[2]
    _store(scratch, at + MOMENTS, (yy + zz, zz + xx, xx + yy))
    _store(scratch, at + MOMENTS + 3, (0.0 - yz, 0.0 - zx, 0.0 - xy))
    _store(scratch, at + FIRST_MOMENT, _times(root, d))
    scratch[at + MASS] = root * root


@inlined
def outwards(terms: Any, coefficients: Any, i: int, q: Any, speed: Any, scratch: Any) -> None:
    """Newton-Euler: body i's motion from its parent's, and the wrench that keeps q̈ at zero."""
    at, up, zero, one = BODY * i, BODY * terms.parents[i], splat(0.0), splat(1.0)
    none, origin = (zero, zero, zero), terms.origins
    axes, place = ((one, zero, zero), (zero, one, zero), (zero, zero, one)), none
    spin, travel, turning, push = none, none, none, (zero, zero, coefficients[0])
    if up >= 0:
        axes = (
            load(scratch, up + AXES),
            load(scratch, up + AXES + 3),
            load(scratch, up + AXES + 6),
        )
        place, spin = load(scratch, up + PLACE), load(scratch, up + VELOCITY)
        travel, turning = load(scratch, up + VELOCITY + 3), load(scratch, up + ACCELERATION)
        push = load(scratch, up + ACCELERATION + 3)
    x = _along(axes, (origin[i, 0, 0], origin[i, 1, 0], origin[i, 2, 0]))
    y = _along(axes, (origin[i, 0, 1], origin[i, 1, 1], origin[i, 2, 1]))
    place = _plus(place, 1.0, _along(axes, (origin[i, 0, 3], origin[i, 1, 3], origin[i, 2, 3])))
    z = _plus_cross(none, x, y)
    if terms.sliding[i]:
        place, about, along = _plus(place, q, z), none, z
    else:
        sine, cosine = sincos(q)
        x, y = _plus(_times(cosine, x), sine, y), _plus(_times(cosine, y), 0.0 - sine, x)
        about, along = z, _plus_cross(none, place, z)
    turning = _plus(turning, speed, _plus_cross(none, spin, about))
    push = _plus(push, speed, _plus_cross(_plus_cross(none, spin, along), travel, about))
    spin, travel = _plus(spin, speed, about), _plus(travel, speed, along)
    _store(scratch, at + AXES, x)
    _store(scratch, at + AXES + 3, y)
    _store(scratch, at + AXES + 6, z)
    _store(scratch, at + PLACE, place)
    _store(scratch, at + VELOCITY, spin)
    _store(scratch, at + VELOCITY + 3, travel)
    _store(scratch, at + ACCELERATION, turning)
    _store(scratch, at + ACCELERATION + 3, push)
    _store(scratch, at + SCREW, about)
    _store(scratch, at + SCREW + 3, along)

    _place_inertia(scratch, at, (x, y, z), place, coefficients, 2 + 10 * i)
    angular, linear = momentum(scratch, at, spin, travel)
    torque, force = momentum(scratch, at, turning, push)
    torque = _plus_cross(_plus_cross(torque, spin, angular), travel, linear)
    force, known, held = _plus_cross(force, spin, linear), terms.nominal, coefficients[1]
    first = _along((x, y, z), (known[i, 0, 3], known[i, 1, 3], known[i, 2, 3]))
    first = _plus(first, known[i, 3, 3], place)
    _store(
        scratch, at + WRENCH, (torque[0] - held * first[1], torque[1] + held * first[0], torque[2])
    )
    _store(scratch, at + WRENCH + 3, (force[0], force[1], force[2] - held * known[i, 3, 3]))
