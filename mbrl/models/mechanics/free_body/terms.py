"""A free body's accelerations as sums of products of two signals: compiled, and in torch.

The signals are 1, the vertical in the body's frame (3), and then three for each velocity ν in that
frame, each further state and each motor's output: y, y |y| and y². The first coefficient is
gravity, less buoyancy; each of the others belongs to one product.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.core.compiling import inlined
from mbrl.core.errors import Array
from mbrl.core.simd import higher, splat
from mbrl.models.mechanics.equations import forces_of
from mbrl.models.mechanics.form import Forces, Form, paired_drift
from mbrl.system import rotations
from mbrl.system.rotations import PRODUCT, Values, like, module_of
from mbrl.system.spec import SystemSpec

ONE, UP, POWERS = 0, 1, 4  # where the signals begin


class Products(NamedTuple):
    """The `Terms` of a free body. Its rows are ν̇ = (ω̇, v̇), and then the further states' rates."""

    factors: np.ndarray  # (t, 3): each product's row, and its two signals
    position: np.ndarray  # (3,): the places of x, y and z, or −1
    height: float  # −1 if the last of those counts against the world's z axis, as a depth may
    inputs: np.ndarray  # (6 + others + m,): the places of ω, v, the further states and the motors
    in_world: bool  # whether v is in the world's frame. Then its x and y may be missing, at −1.

    def size(self, form: Form) -> int:
        return 1 + len(self.factors)

    def compact(self, form: Form, used: np.ndarray) -> tuple["Products", np.ndarray]:
        return self._replace(factors=self.factors[used[1:]]), np.append(True, used[1:])

    def drift(self, form: Form) -> Array:
        drift, known = paired_drift(form), self.position >= 0
        drift[form.attitude, self.inputs[[0, 0, 1, 2]]] = 0.5
        drift[self.position[known], self.inputs[3:6][known]] = 1
        return drift

    def signals(self, form: Form, z: Values) -> tuple[Values, Values]:
        """At states and motors' outputs (..., n + m): the signals, and the rotation matrix."""
        xp, turn = module_of(z), rotations.matrix(z[..., form.attitude.tolist()])
        y = z[..., self.inputs.tolist()] * like(z, 1.0 * (self.inputs >= 0))
        if self.in_world:
            own = (turn * (y[..., 3:6] * like(z, self._axes))[..., None]).sum(-2)
            y = xp.concatenate([y[..., :3], own, y[..., 6:]], -1)
        powers = xp.stack([y, y * abs(y), y * y], -1).reshape(*y.shape[:-1], -1)
        return xp.concatenate([xp.ones_like(y[..., :1]), turn[..., 2, :], powers], -1), turn

    def forces(self, form: Form, coefficients: Tensor) -> Forces:
        rows, left, right = self.factors.T.tolist()
        count, n = len(self.inputs) - len(form.scale) + form.n_states, form.n_states
        places = np.r_[form.attitude, self.position, self.inputs[:count]]
        summed, placed, inertia, axes = map(
            coefficients.new_tensor,
            (
                np.eye(count)[rows],
                np.eye(n + 1, n)[places],
                np.eye(len(form.velocities)),
                self._axes,
            ),
        )

        def forces(x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            signals, turn = self.signals(form, torch.cat([x, u], -1))
            rates = (
                coefficients[..., 1 : 1 + len(rows)] * signals[..., left] * signals[..., right]
            ) @ summed
            spin, speed = signals[..., POWERS : POWERS + 18 : 3].split(3, -1)
            push = rates[..., 3:6] + coefficients[..., :1] * turn[..., 2, :]
            if self.in_world:
                push, travel = axes * _turned(turn, push), x[..., self.inputs[3:6].tolist()]
            else:
                push, travel = push - _cross(spin, speed), axes * _turned(turn, speed)
            half = torch.cat([0 * spin[..., :1], spin / 2], -1)
            turning = rotations.product(x[..., form.attitude.tolist()], half)
            parts = [turning, travel, rates[..., :3], push, rates[..., 6:]]
            return torch.cat(parts, -1) @ placed, inertia

        return forces

    def parameters(self, form: Form, spec: SystemSpec, sets: Array) -> dict[str, Array]:
        """Each is an acceleration, in the body's frame and the spec's units, per unit of a term."""
        names = [*spec.states, *[""] * (form.n_states - spec.n_states), *spec.actions]
        inputs = [names[place] for place in self.inputs]
        if self.in_world or (self.inputs[3:6] < 0).any():
            inputs[3:6] = "surge", "sway", "heave"
        signals = ["", "vertical x", "vertical y", "vertical z"]
        signals += [f for name in inputs for f in (name, f"{name} |{name}|", f"{name}²")]
        found = {"gravity, less buoyancy": sets[:, 0]}
        for (row, *pair), values in zip(self.factors, sets[:, 1:].T, strict=False):
            term = " × ".join(filter(None, (signals[i] for i in pair))) or "constant"
            found[f"rate of {inputs[row]}: {term}"] = values
        return found

    @property
    def _axes(self) -> Array:
        return np.array([1, 1, self.height])


def _turned(turn: Tensor, vector: Tensor) -> Tensor:
    return (turn * vector[..., None, :]).sum(-1)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    after, before = [1, 2, 0], [2, 0, 1]
    return a[..., after] * b[..., before] - a[..., before] * b[..., after]


@inlined
def rotation_entries(q: Any, places: np.ndarray, out: Any) -> None:
    """As `rotations.entries` of q[places], into `out` (9,), which may be none of q's own."""
    w, x, y, z = q[places[0]], q[places[1]], q[places[2]], q[places[3]]
    two = 2.0 / (w * w + x * x + y * y + z * z + rotations.TINY)
    out[0], out[4], out[8] = (
        1.0 - two * (y * y + z * z),
        1.0 - two * (x * x + z * z),
        1.0 - two * (x * x + y * y),
    )
    out[1], out[3] = two * (x * y - w * z), two * (x * y + w * z)
    out[2], out[6] = two * (x * z + w * y), two * (x * z - w * y)
    out[5], out[7] = two * (y * z - w * x), two * (y * z + w * x)


@forces_of(Products)
def _forces(form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any, scratch: Any) -> None:
    terms: Any = form.terms
    inputs, q, k = terms.inputs, form.attitude, len(form.velocities)
    count = len(inputs) - len(z) + form.n_states
    turn, given, rates, signals = scratch[:9], scratch[9:12], scratch[12:], scratch[12 + count :]
    rotation_entries(z, q, turn)
    signals[ONE] = splat(1.0)
    for i in range(3):
        signals[UP + i] = turn[6 + i]
        given[i] = z[inputs[3 + i]] if inputs[3 + i] >= 0 else splat(0.0)
    for j in range(len(inputs)):
        if not 3 <= j < 6:
            y = z[inputs[j]]
        elif terms.in_world:
            y = turn[j - 3] * given[0] + turn[j] * given[1]
            y += terms.height * turn[j + 3] * given[2]
        else:
            y = given[j - 3]
        at = POWERS + 3 * j
        signals[at], signals[at + 1], signals[at + 2] = y, y * higher(y, 0.0 - y), y * y
    for row in range(count):
        rates[row] = coefficients[0] * turn[3 + row] if 3 <= row < 6 else splat(0.0)
    for t in range(len(terms.factors)):
        product = signals[terms.factors[t, 1]] * signals[terms.factors[t, 2]]
        rates[terms.factors[t, 0]] += coefficients[1 + t] * product

    for row in range(count):
        if not 3 <= row < 6:
            rate[inputs[row]] = rates[row]
    for i in range(3):
        own = rates[3:] if terms.in_world else given
        turned = turn[3 * i] * own[0] + turn[3 * i + 1] * own[1] + turn[3 * i + 2] * own[2]
        turned *= terms.height if i == 2 else 1.0
        after, before = (i + 1) % 3, (i + 2) % 3
        carried = z[inputs[after]] * given[before] - z[inputs[before]] * given[after]
        if inputs[3 + i] >= 0:
            rate[inputs[3 + i]] = turned if terms.in_world else rates[3 + i] - carried
        if terms.position[i] >= 0:
            rate[terms.position[i]] = given[i] if terms.in_world else turned
    for out in range(4):
        rate[q[out]] = splat(0.0)
        for i in range(4):
            for j in range(3):
                if PRODUCT[i, 1 + j, out]:
                    rate[q[out]] += (PRODUCT[i, 1 + j, out] / 2) * z[q[i]] * z[inputs[j]]
    for i in range(k):
        for j in range(i + 1):
            inertia[i * k + j] = splat(1.0 * (i == j))
