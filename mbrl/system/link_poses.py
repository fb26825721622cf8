"""Forward kinematics for NumPy, compiled. A pose is a position and then a quaternion, (7,)."""

import math
from typing import Any

import numpy as np
from numba import njit

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array


@njit
def _compose(a: Any, b: Any) -> tuple[float, ...]:
    """The pose `b`, which is given in the frame `a`."""
    w, x, y, z = a[3], a[4], a[5], a[6]
    i, j, k = 2 * (y * b[2] - z * b[1]), 2 * (z * b[0] - x * b[2]), 2 * (x * b[1] - y * b[0])
    return (
        a[0] + b[0] + w * i + y * k - z * j,
        a[1] + b[1] + w * j + z * i - x * k,
        a[2] + b[2] + w * k + x * j - y * i,
        w * b[3] - x * b[4] - y * b[5] - z * b[6],
        w * b[4] + x * b[3] + y * b[6] - z * b[5],
        w * b[5] - x * b[6] + y * b[3] + z * b[4],
        w * b[6] + x * b[5] - y * b[4] + z * b[3],
    )


@compiled
def link_poses(
    parents: np.ndarray,
    sliding: np.ndarray,
    origins: Array,
    carriers: np.ndarray,
    frames: Array,
    q: Array,
    out: Array,
) -> None:
    """Of links on `carriers` (l,) at `frames` (l, 7), for joints `q` (b, k): `out` (b, l, 7)."""
    bodies = np.zeros((len(parents) + 1, 7))
    bodies[-1, 3] = 1.0  # the base
    for row in range(len(q)):
        for i in range(len(parents)):
            shift, half = (q[row, i], 0.0) if sliding[i] else (0.0, q[row, i] / 2)
            moved = _compose(
                origins[i], (0.0, 0.0, shift, math.cos(half), 0.0, 0.0, math.sin(half))
            )
            for part, value in enumerate(_compose(bodies[parents[i]], moved)):
                bodies[i, part] = value
        for i in range(len(carriers)):
            for part, value in enumerate(_compose(bodies[carriers[i]], frames[i])):
                out[row, i, part] = value
