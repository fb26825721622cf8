"""Quaternions (..., 4), scalar first, that turn a body's frame into the world's. NumPy or torch.

Reference: Solà, "Quaternion kinematics for the error-state Kalman filter", 2017.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mbrl.core.errors import Array

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", Array, "Tensor")
TINY = 1e-24  # under a root, so that its slope stays finite
CONJUGATE = np.array([1.0, -1, -1, -1])


def _hamilton() -> Array:
    """(p q)ₖ = Σ tableᵢⱼₖ pᵢ qⱼ."""
    table = np.zeros((4, 4, 4))
    table[0], table[:, 0] = np.eye(4), np.eye(4)
    for i, j, k in (1, 2, 3), (2, 3, 1), (3, 1, 2):
        table[i, i, 0], table[i, j, k], table[j, i, k] = -1, 1, -1
    return table


PRODUCT = _hamilton()
# The rotation matrix's nine entries as quadratic forms (9, 4, 4), from q v q*.
_SANDWICH = np.einsum("ajc,cbi,b->ijab", PRODUCT[:, 1:], PRODUCT[..., 1:], CONJUGATE)
ENTRIES = np.ascontiguousarray((_SANDWICH + _SANDWICH.mT).reshape(9, 4, 4) / 2)


def module_of(values: Any) -> Any:
    """numpy or torch."""
    if type(values) is np.ndarray or not type(values).__module__.startswith("torch"):
        return np
    import torch  # the spec must import quickly

    return torch


def like(values: Values, constant: Any) -> Values:
    """`constant` as the same kind of array as `values`."""
    if isinstance(values, np.ndarray) or module_of(constant) is not np:
        return constant
    return values.new_tensor(constant)


def product(p: Values, q: Values) -> Values:
    return _pairs(p, q) @ like(p, PRODUCT.reshape(16, 4))


def unit(q: Values) -> Values:
    return q / ((q * q).sum(-1)[..., None] + TINY) ** 0.5


def entries(q: Values) -> Values:
    """The rotation matrix row by row, (..., 9). Any multiple of q gives the same, −q too."""
    return _pairs(q, q) @ like(q, ENTRIES.reshape(9, 16).T) / ((q * q).sum(-1)[..., None] + TINY)


def matrix(q: Values) -> Values:
    return entries(q).reshape(*q.shape[:-1], 3, 3)


def exp(turn: Values) -> Values:
    """The quaternion of a rotation vector (..., 3) [rad]."""
    xp, half = module_of(turn), ((turn * turn).sum(-1)[..., None] + TINY) ** 0.5 / 2
    return xp.concatenate([xp.cos(half), turn * xp.sin(half) / (2 * half)], -1)


def tilt(q: Values) -> Values:
    """The angle (...,) between the body's z axis and the world's [rad]."""
    r = entries(q)
    return module_of(q).arctan2((r[..., 6] ** 2 + r[..., 7] ** 2 + TINY) ** 0.5, r[..., 8])


def roll(q: Values) -> Values:
    """With `pitch` and `heading`, Euler's angles in the order z, y, x [rad]."""
    r = entries(q)
    return module_of(q).arctan2(r[..., 7], r[..., 8] + TINY)


def pitch(q: Values) -> Values:
    r = entries(q)
    return module_of(q).arctan2(-r[..., 6], (r[..., 7] ** 2 + r[..., 8] ** 2 + TINY) ** 0.5)


def heading(q: Values) -> Values:
    r = entries(q)
    return module_of(q).arctan2(r[..., 3], r[..., 0] + TINY)


def _pairs(p: Values, q: Values) -> Values:
    pairs = p[..., :, None] * q[..., None, :]
    return pairs.reshape(*pairs.shape[:-2], 16)
