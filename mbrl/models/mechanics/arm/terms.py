"""An arm's inertia and forces, all in the world's frame: compiled, and in torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import higher, splat, sqrt
from mbrl.models.mechanics.arm.spatial import (
    BODY,
    MOMENTS,
    SCREW,
    WRENCH,
    load,
    momentum,
    outwards,
    power,
)
from mbrl.models.mechanics.equations import SLIP, TINY, forces_of
from mbrl.models.mechanics.form import Forces, Form, Layout, paired_drift
from mbrl.system.spec import SystemSpec
from mbrl.system.tree import motions_of, poses_of

TRIANGLE = np.tril_indices(4)[::-1]  # the rows and columns of an upper one, column by column
# A joint that viscous friction would stop more times than this in a substep is given more inertia,
# or the integration would diverge. Its steady speed stays the same.
STIFFEST = 1.5
# Dry friction is steep where a joint turns round, and joints that work against each other are far
# lighter than M's diagonal says. So this share of a substep's friction there is taken implicitly.
IMPLICIT = 0.5


class Places(NamedTuple):
    """Of the coefficients of `Links`, which follow each other in this order."""

    gravity: np.ndarray  # (2,) [m/s²]: that on the links, and that which the robot compensates
    factors: np.ndarray  # (k, 10): each L's `TRIANGLE`
    motors: np.ndarray  # (k, 2): rotor inertia and viscous friction
    shared: np.ndarray  # (d, 3): the same and dry friction, for each of the `gears`
    gains: np.ndarray  # (t,): of the `inputs`


class Links(NamedTuple):
    """The `Terms` of a `Tree`, whose order the form's positions and velocities have."""

    parents: np.ndarray
    sliding: np.ndarray
    origins: Array
    nominal: Array  # (k, 4, 4): the pseudo-inertias whose weight the robot may compensate
    gears: np.ndarray  # (d, 3): i, j < i and ±1, for a motor that turns with qᵢ ± qⱼ
    inputs: np.ndarray  # (t, 2): a joint, and the place in (x, a) of what pushes it, or −1 for 1

    def places(self, form: Form) -> Places:
        k = len(self.parents)
        ends = np.cumsum([2, 10 * k, 2 * k, 3 * len(self.gears)])
        gravity, factors, motors, shared, gains = np.split(np.arange(self.size(form)), ends)
        parts = factors.reshape(k, 10), motors.reshape(k, 2), shared.reshape(-1, 3)
        return Places(gravity, *parts, gains)

    def size(self, form: Form) -> int:
        return 2 + 12 * len(self.parents) + 3 * len(self.gears) + len(self.inputs)

    def compact(self, form: Form, used: np.ndarray) -> tuple["Links", np.ndarray]:
        places, kept = self.places(form), np.ones(len(used), bool)
        gears, inputs = used[places.shared].any(1), used[places.gains]
        kept[places.shared[~gears]] = kept[places.gains[~inputs]] = False
        return self._replace(gears=self.gears[gears], inputs=self.inputs[inputs]), kept

    def drift(self, form: Form) -> Array:
        return paired_drift(form)

    @property
    def ancestors(self) -> Array:
        """(k, k): 1 where the column's joint moves the row's body."""
        moves = np.eye(len(self.parents))
        for body, parent in enumerate(self.parents):
            moves[body] += moves[parent] * (parent >= 0)
        return moves

    @property
    def leaves(self) -> np.ndarray:
        """(k,): which bodies carry no other."""
        return ~np.isin(np.arange(len(self.parents)), self.parents)

    def forces(self, form: Form, coefficients: Tensor) -> Forces:
        """By 4 × 4 matrices: a body's points r move at W r, and W sums its joints' screws S."""
        places, k, new = self.places(form), len(self.parents), coefficients.new_tensor
        gravity, entries, motors, shared, gains = (coefficients[..., at] for at in places)
        factors = (entries @ new(np.eye(16)[4 * TRIANGLE[0] + TRIANGLE[1]])).unflatten(-1, (4, 4))
        motors, shared, h = motors.clamp(min=0), shared.clamp(min=0), form.dt / form.substeps
        (i, j, sign), one, motions = self.gears.T, np.eye(k), motions_of(self.origins, self.sliding)
        ratios = new(np.vstack([one, one[i] + sign[:, None] * one[j]]))
        rotors, viscous = torch.cat([motors, shared[..., :2]], -2).unbind(-1)
        rotors, viscous = (ratios.T @ (part[..., None] * ratios) for part in (rotors, viscous))
        slip = new(SLIP * form.softness**2 * form.scale[form.velocities])
        impulse = h * coefficients[..., Layout.of(form).dry]
        above, eye, pushed = new(self.ancestors), new(one), new(one[self.inputs[:, 0]])
        placed = new(np.eye(form.n_states)[np.concatenate(form.pairs)])
        up, sliding = new(np.outer([0, 0, 1], np.eye(4)[3])), new(1.0 * self.sliding[:, None])

        def summed(over: Tensor, matrices: Tensor) -> Tensor:
            return (over @ matrices.flatten(-2)).unflatten(-1, (-1, 4))

        def forces(x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            q, v = (x[..., part.tolist()] for part in form.pairs)
            poses = torch.stack(poses_of(q, motions, self.parents), -3)
            a, b, axis, place = poses.unbind(-1)
            turn = b[..., :3, None] * a[..., None, :] - a[..., :3, None] * b[..., None, :]
            turn = turn * (1 - sliding[..., None])
            shift = sliding * axis[..., :3] - (turn * place[..., None, :]).sum(-1)
            screws = turn + shift[..., None] * up[2]  # without their last row of zeros
            own = screws * v[..., None, None]
            twists = summed(above, own)
            pushes = summed(above, twists[..., :3] @ own - own[..., :3] @ twists)
            pushes = pushes + twists[..., :3] @ twists + gravity[..., 0, None, None, None] * up
            inertias = (poses @ factors) @ (poses @ factors).mT
            held = gravity[..., 1, None, None, None] * up @ new(self.nominal) @ poses.mT
            bias = (screws * summed(above.T, pushes @ inertias - held)).sum((-2, -1))
            lower = (screws @ summed(above.T, inertias)).flatten(-2) @ screws.flatten(-2).mT * above
            inertia = lower + lower.mT * (1 - eye) + rotors
            inertia = inertia + eye * (viscous * (h / STIFFEST) - inertia).clamp(min=0)
            width = impulse / inertia.diagonal(0, -2, -1).clamp(min=TINY) + slip
            implicit = IMPLICIT * impulse * width * width * (v * v + width * width) ** -1.5
            inertia = inertia + eye * implicit[..., None]

            z = torch.cat([x, u, torch.ones_like(x[..., :1])], -1)
            inputs = z[..., (self.inputs[:, 1] % z.shape[-1]).tolist()]
            force = (gains * inputs) @ pushed - (viscous * v[..., None, :]).sum(-1) - bias
            if len(i):
                dry, speed, alone = shared[..., 2], v @ ratios[k:].T, inertia.diagonal(0, -2, -1)
                width = dry * h / alone[..., i.tolist()].clamp(min=TINY) + slip[i.tolist()]
                force = force - dry * speed / (speed * speed + width * width).sqrt() @ ratios[k:]
            return torch.cat([v, force], -1) @ placed, inertia

        return forces

    def parameters(self, form: Form, spec: SystemSpec, sets: Array) -> dict[str, Array]:
        """In SI units. A link's mass has those of the links that are fixed to it, and its load."""
        places, names = self.places(form), [*spec.states, *spec.actions]
        joints, masses = [names[i] for i in form.positions], sets[:, places.factors[:, -1]] ** 2
        found = {"payload": (masses - self.nominal[:, 3, 3])[:, self.leaves].sum(1)}
        found["gravity"], found["compensated gravity"] = sets[:, places.gravity].T
        kinds = "rotor inertia", "viscous friction", "dry friction"
        drives = dict(zip(joints, np.c_[places.motors, Layout.of(form).dry], strict=True))
        for (i, j, sign), own in zip(self.gears, places.shared, strict=True):
            drives[f"{joints[i]} {'+' if sign > 0 else '−'} {joints[j]}"] = own
        found |= {f"{joint}: mass": mass for joint, mass in zip(joints, masses.T, strict=True)}
        for drive, own in drives.items():
            found |= {f"{drive}: {kind}": sets[:, at] for kind, at in zip(kinds, own, strict=True)}
        for (i, place), at in zip(self.inputs, places.gains, strict=True):
            term = "constant force" if place < 0 else f"gain of {names[place]}"
            found[f"{joints[i]}: {term}"] = sets[:, at]
        return found


@forces_of(Links)
def _forces(form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any, scratch: Any) -> None:
    terms: Any = form.terms
    q, v, k, h = form.positions, form.velocities, len(form.positions), form.dt / form.substeps
    for i in range(k):
        outwards(terms, coefficients, i, z[q[i]], z[v[i]], scratch)
    for i in range(k - 1, -1, -1):  # inwards, with the composite bodies that give M
        at, j = BODY * i, i
        bias = power(
            scratch, at + SCREW, load(scratch, at + WRENCH), load(scratch, at + WRENCH + 3)
        )
        viscous = higher(coefficients[3 + 10 * k + 2 * i], 0.0)
        rate[q[i]], rate[v[i]] = z[v[i]], 0.0 - bias - viscous * z[v[i]]
        about, along = load(scratch, at + SCREW), load(scratch, at + SCREW + 3)
        torque, force = momentum(scratch, at, about, along)
        for other in range(i, -1, -1):
            if other == j:
                inertia[i * k + j] = power(scratch, BODY * j + SCREW, torque, force)
                j = terms.parents[j]
            else:
                inertia[i * k + other] = splat(0.0)
        inertia[i * k + i] += higher(coefficients[2 + 10 * k + 2 * i], 0.0)
        scratch[at] = viscous  # the axes have served
        if terms.parents[i] >= 0:
            for part in range(MOMENTS, BODY):
                scratch[BODY * terms.parents[i] + part] += scratch[at + part]

    first = 2 + 12 * k
    for d in range(len(terms.gears)):
        i, j, sign = terms.gears[d, 0], terms.gears[d, 1], 1.0 * terms.gears[d, 2]
        rotor = higher(coefficients[first + 3 * d], 0.0)
        viscous = higher(coefficients[first + 3 * d + 1], 0.0)
        inertia[i * k + j] += sign * rotor
        for end in (i, j):
            inertia[end * k + end] += rotor
            scratch[BODY * end] += viscous
    frictions = len(coefficients) - 3 * (len(z) - form.n_states) - k
    for i in range(k):
        alone = higher(inertia[i * k + i], scratch[BODY * i] * (h / STIFFEST))
        impulse = h * coefficients[frictions + i]
        width = impulse / higher(alone, TINY) + SLIP * form.softness**2 * form.scale[v[i]]
        square = z[v[i]] * z[v[i]] + width * width
        inertia[i * k + i] = alone + IMPLICIT * impulse * width * width / (square * sqrt(square))
    for d in range(len(terms.gears)):
        i, j, sign = terms.gears[d, 0], terms.gears[d, 1], 1.0 * terms.gears[d, 2]
        dry, speed = higher(coefficients[first + 3 * d + 2], 0.0), z[v[i]] + sign * z[v[j]]
        width = dry * h / higher(inertia[i * k + i], TINY)
        width += SLIP * form.softness**2 * form.scale[v[i]]
        friction = higher(coefficients[first + 3 * d + 1], 0.0) * speed
        friction += dry * speed / sqrt(speed * speed + width * width)
        rate[v[i]] -= friction
        rate[v[j]] -= sign * friction
    first += 3 * len(terms.gears)
    for t in range(len(terms.inputs)):
        place = terms.inputs[t, 1]
        rate[v[terms.inputs[t, 0]]] += coefficients[first + t] * (
            z[place] if place >= 0 else splat(1.0)
        )
