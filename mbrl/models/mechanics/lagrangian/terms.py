"""The Fourier series of a small mechanism, and the forces that follow: compiled, and in torch."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import sincos, splat
from mbrl.models.mechanics.equations import forces_of
from mbrl.models.mechanics.form import Forces, Form, Layout, paired_drift, scale_of
from mbrl.system.spec import SystemSpec

MOST_JOINTS = 4
LEAST_INERTIA = 1e-4


class Places(NamedTuple):
    """Of a `Series`' coefficients, which follow each other in this order."""

    inertia: np.ndarray  # (k, k): M's constant term, stored as its lower triangle
    potential: np.ndarray  # (h, 2): V's cosine and sine of each harmonic, each followed by
    series: np.ndarray  # (h, 2, k, k): M's
    forces: np.ndarray  # (k, n + m + 1): F


class Series(NamedTuple):
    """The `Terms` of k joints."""

    harmonics: Array  # (h, k): how many times each angle counts

    def places(self, form: Form) -> Places:
        h, k = self.harmonics.shape
        entries = k * (k + 1) // 2
        ends = entries, entries + 2 * h * (1 + entries)
        _, fourier, forces = np.split(np.arange(self.size(form)), ends)
        high, low = np.maximum.outer(range(k), range(k)), np.minimum.outer(range(k), range(k))
        inertia, fourier = high * (high + 1) // 2 + low, fourier.reshape(h, 1 + entries, 2).mT
        return Places(inertia, fourier[..., 0], fourier[..., 1 + inertia], forces.reshape(k, -1))

    def size(self, form: Form) -> int:
        h, k = self.harmonics.shape
        return (1 + 2 * h) * k * (k + 1) // 2 + 2 * h + k * (len(form.scale) + 1)

    def compact(self, form: Form, used: np.ndarray) -> tuple["Series", np.ndarray]:
        (h, k), kept = self.harmonics.shape, np.ones(len(used), bool)
        entries = k * (k + 1) // 2
        own = slice(entries, entries + 2 * h * (1 + entries))  # harmonic after harmonic
        needed = used[own].reshape(h, 2 * (1 + entries)).any(1)
        kept[own] = needed.repeat(2 * (1 + entries))
        return Series(self.harmonics[needed]), kept

    def drift(self, form: Form) -> Array:
        return paired_drift(form)

    def forces(self, form: Form, coefficients: Tensor) -> Forces:
        """M q̈ = F · (x, a, 1) + ∂(T − V)/∂q − Ṁ q̇."""
        constant, potential, series, linear = (coefficients[..., at] for at in self.places(form))
        harmonics, placed = map(
            coefficients.new_tensor,
            (self.harmonics, np.eye(form.n_states)[np.concatenate(form.pairs)]),
        )

        def forces(x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            q, v = (x[..., part.tolist()] for part in form.pairs)
            sine, cosine = (q @ harmonics.T).sin(), (q @ harmonics.T).cos()
            terms, slopes = torch.stack([cosine, sine], -1), torch.stack([-sine, cosine], -1)
            inertia = constant + (terms[..., None, None] * series).sum((-4, -3))
            momenta = ((slopes[..., None, None] * series).sum(-3) * v[..., None, None, :]).sum(-1)
            on_phase = (momenta * v[..., None, :]).sum(-1) / 2 - (slopes * potential).sum(-1)
            force = (linear[..., :-1] * torch.cat([x, u], -1)[..., None, :]).sum(-1)
            force = force + linear[..., -1] + on_phase @ harmonics
            force = force - ((v @ harmonics.T)[..., None] * momenta).sum(-2)
            return torch.cat([v, force], -1) @ placed, inertia

        return forces

    def parameters(self, form: Form, spec: SystemSpec, sets: Array) -> dict[str, Array]:
        """Forces are in the unit of the action with the largest effect, and the inertias follow.

        For a force in N and a position in m, they are in kg. An inertia is its mean over a turn.
        """
        places, n, dry = self.places(form), spec.n_states, Layout.of(form).dry
        gains = places.forces[:, n:-1]
        effects = abs(sets[0, gains]) * form.scale[n:] * form.scale[form.velocities, None]
        scaled = sets / (abs(sets[:, [gains.flat[effects.argmax()]]]) if effects.any() else 1)
        joints, found = list(spec.velocities), {}
        angles = [_angle(harmonic, joints) for harmonic in self.harmonics]
        for i, joint in enumerate(joints):
            for j, other in enumerate(joints[: i + 1]):
                name = f"{joint}: inertia" if i == j else f"{other} and {joint}: coupled inertia"
                found[name] = scaled[:, places.inertia[i, j]]
                for angle, pair in zip(angles, places.series[..., i, j], strict=True):
                    found[f"{name}, swing with {angle}"] = np.hypot(*scaled[:, pair].T)
            forces = scaled[:, places.forces[i]].T
            found[f"{joint}: viscous friction"] = -forces[form.velocities[i]]
            found[f"{joint}: dry friction"] = scaled[:, dry[i]]
            found[f"{joint}: spring"] = -forces[form.positions[i]]
            found[f"{joint}: constant force"] = forces[-1]
            for name, gain in zip((*spec.states, *spec.actions), forces, strict=False):
                if name in (*spec.context, *spec.actions):
                    found[f"{joint}: gain of {name}"] = gain
        for angle, pair in zip(angles, places.potential, strict=True):
            found[f"gravity torque on {angle}"] = np.hypot(*scaled[:, pair].T)
        return found


@forces_of(Series)
def _forces(form: Form, coefficients: Any, z: Any, rate: Any, inertia: Any, scratch: Any) -> None:
    q, v, k, at = form.positions, form.velocities, len(form.positions), 0
    harmonics = form.terms.harmonics  # type: ignore[attr-defined]
    for i in range(k):
        rate[q[i]], rate[v[i]] = z[v[i]], splat(0.0)
        for j in range(i + 1):
            inertia[i * k + j] = coefficients[at]
            at += 1
    for h in range(len(harmonics)):
        phase, turning = splat(0.0), splat(0.0)
        for i in range(k):
            phase += harmonics[h, i] * z[q[i]]
            turning += harmonics[h, i] * z[v[i]]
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
            rate[v[i]] += harmonics[h, i] * along_phase
    for i in range(k):
        for j in range(len(z)):
            rate[v[i]] += coefficients[at + j] * z[j]
        rate[v[i]] += coefficients[at + len(z)]
        at += len(z) + 1


def is_mechanism(spec: SystemSpec) -> bool:
    """Whether the states are a few positions, each with its velocity, and any context."""
    moving = spec.n_states - len(spec.context)
    return 0 < 2 * len(spec.velocities) == moving <= 2 * MOST_JOINTS


def series_form(spec: SystemSpec, spread: Array) -> Form:
    """For a mechanism whose states vary by `spread` (n,)."""
    q, v = (np.array(spec.index(names)) for names in zip(*spec.velocities.items(), strict=True))
    angles = np.eye(len(q))[np.isin(q, spec.space.angles)]
    terms, scale = Series(np.reshape(_harmonics(angles), (-1, len(q)))), scale_of(spec, spread)
    return Form(terms, spec.n_states, q, v, q[:0], spec.dt, 1, scale, LEAST_INERTIA)


def _harmonics(angles: Array) -> list[Array]:
    """All that a planar chain produces, in absolute or relative angles, and one on a turntable.

    Those are each run of neighbouring angles, twice each run, and the sums and differences of two
    angles, or of two runs from one joint.
    """
    spans = list(itertools.combinations(range(len(angles) + 1), 2))
    runs = {span: angles[slice(*span)].sum(0) for span in spans}
    pairs = [a + sign * b for a, b in itertools.combinations(angles, 2) for sign in (1, -1)]
    found = [*angles, *pairs, *runs.values(), *2 * angles]
    if len(angles) > 2:
        later = [span for span in spans if span[0] == 1]
        found += [runs[a] + runs[b] for a, b in itertools.combinations_with_replacement(later, 2)]
    return [np.array(row) for row in dict.fromkeys(map(tuple, found))]


def _angle(harmonic: Array, joints: list[str]) -> str:
    signs = {1: "+ ", -1: "− ", 2: "+ 2 "}
    terms = [
        signs[int(count)] + name for count, name in zip(harmonic, joints, strict=True) if count
    ]
    return " ".join(terms).removeprefix("+ ")
