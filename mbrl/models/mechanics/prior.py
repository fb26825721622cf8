"""What is believed of a mechanism's coefficients before any data, in the data's own scales."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.segments import Record

# The squared standard errors from zero at which a term is kept.
USUAL, POSSIBLE, UNUSUAL = 1.0, 4.0, 9.0


@dataclass(frozen=True)
class Prior:
    """coefficients = `mean` + weights `basis`, for weights (c,) of about 1 that are mostly 0.

    The unit of energy makes M about the identity in the velocities' scales.

    Attributes:
        price: (c,) the evidence that each weight needs to be kept.
        positive: (c,) the weights that can't be negative.
        switches: (c,) those for which 0 means "off", so that no slope shows their worth.
        core: (c,) those that a fit begins with.
    """

    mean: Array
    basis: Array
    price: Array
    positive: np.ndarray
    switches: np.ndarray
    core: np.ndarray

    @classmethod
    def of(cls, form: Form, record: Record) -> Self:
        spec, layout, states = record.spec, Layout.of(form), np.vstack(record.paths)
        k, n, v = len(form.positions), spec.n_states, form.velocities
        speed, joints, stride = form.scale[v], np.arange(len(v)), record.stride
        changes = np.vstack([np.diff(path[::stride, v], axis=0) for path in record.paths])
        push = np.sqrt(np.square(changes).mean(0)) / (stride * spec.dt) if len(changes) else 0
        force = np.maximum(push, 0.1 * record.rate * speed) / speed**2
        inertia, sent = 1 / np.outer(speed, speed), np.vstack(record.sent)
        varied = np.where(np.ptp(sent, 0) > 0, np.maximum(sent.std(0), form.scale[n:] / 10), np.inf)
        on_inputs = np.r_[spec.space.select(0.0, 1 / form.scale[:n]), 1 / varied, 1]
        mean, sd, price = (
            np.zeros(layout.size),
            np.zeros(layout.size),
            np.full(layout.size, UNUSUAL),
        )

        mean[layout.inertia], sd[layout.inertia] = inertia * np.eye(k), inertia
        sd[layout.series] = inertia / 2
        for h, harmonic in enumerate(form.harmonics):
            arc = np.clip((states[:, form.positions] @ harmonic).std(), 0.1, 1)
            sd[layout.potential[h]] = force[harmonic != 0].min() / arc
        sd[layout.forces], sd[layout.dry] = np.outer(force, on_inputs), force / 3
        sd[layout.dead_zone], sd[layout.saturation] = form.scale[n:] / 5, 1 / form.scale[n:]
        sd[layout.lag] = max(spec.dt, 0.2 / record.rate)

        first, order = abs(form.harmonics).max(1, initial=0) == 1, abs(form.harmonics).sum(1)
        price[layout.potential[first]] = price[layout.series[order <= 2, 0]] = POSSIBLE
        price[layout.potential[order == 1, 0]] = price[layout.series[order == 1, 0]] = USUAL
        own = layout.series[
            :, 0, joints, joints
        ]  # a link's inertia seldom depends on its own angle
        price[own] = np.where(form.harmonics != 0, 2 * UNUSUAL, price[own].clip(min=POSSIBLE))
        price[layout.inertia], price[layout.forces[joints, v]] = POSSIBLE, USUAL
        price[layout.inertia.diagonal()] = USUAL
        price[np.r_[layout.forces[:, n:-1].ravel(), layout.dry]] = POSSIBLE

        basis = np.diag(sd)
        # Scaling every coefficient alike changes nothing, so one inertia is fixed. That holds at
        # the data's poses: on a short arc a cosine would stand in for it, and let all else shrink.
        phases, corner = states[:, form.positions] @ form.harmonics.T, layout.series[..., 0, 0]
        means = np.stack([np.cos(phases), np.sin(phases)], -1).mean(0)
        basis[0, 0], basis[corner, 0] = 0, -means * sd[corner]

        places = np.arange(layout.size)
        positive = places >= layout.dry[0]
        core = (price <= POSSIBLE) | (k <= 2) | (places >= layout.forces[0, 0])
        core[layout.potential[first]] = True
        switches = np.isin(places, layout.saturation)
        return cls(mean, basis, price, positive, switches, core & ~switches & basis.any(1))
