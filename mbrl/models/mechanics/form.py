"""The shape of a mechanism's equations: which terms they have, and where each coefficient is."""

import itertools
from typing import NamedTuple, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.spec import SystemSpec

MOST_JOINTS = 4


class Form(NamedTuple):
    """For k joints and m actions. It holds only what compiled code can take."""

    positions: np.ndarray  # (k,): their places in the state
    velocities: np.ndarray  # (k,)
    harmonics: Array  # (h, k): how many times each angle counts
    dt: float  # [s]
    substeps: int  # of the classical Runge-Kutta method
    scale: Array  # (2k + m,): of the state and the action
    softness: float = 1.0  # above 1, friction and dead zones are rounded off, for linearising

    @classmethod
    def of(cls, spec: SystemSpec, spread: Array) -> Self:
        """For a plant whose states vary by `spread` (2k,)."""
        positions, velocities = (
            np.array(spec.index(names)) for names in zip(*spec.velocities.items(), strict=True)
        )
        angles = np.eye(len(positions))[np.isin(positions, spec.space.angles)]
        scale = np.append(spec.space.select(1.0, spread), spec.actuators.reach)
        harmonics = np.reshape(_harmonics(angles), (-1, len(positions)))
        return cls(positions, velocities, harmonics, spec.dt, 1, np.where(scale > 0, scale, 1))


class Layout(NamedTuple):
    """The places of a `Form`'s coefficients, which follow each other in this order."""

    inertia: np.ndarray  # (k, k): M's constant term, stored as its lower triangle
    potential: np.ndarray  # (h, 2): V's cosine and sine of each harmonic, each followed by
    series: np.ndarray  # (h, 2, k, k): M's
    forces: np.ndarray  # (k, 2k + m + 1): F
    dry: np.ndarray  # (k,): Coulomb friction
    dead_zone: np.ndarray  # (m,)
    saturation: np.ndarray  # (m,): 1 / the largest action that counts, or 0
    lag: np.ndarray  # (m,) [s]

    @classmethod
    def of(cls, form: Form) -> Self:
        (h, k), width = form.harmonics.shape, len(form.scale)
        entries, m = k * (k + 1) // 2, width - 2 * k
        sizes = [entries, 2 * h * (1 + entries), k * (width + 1), k, m, m, m]
        _, waves, forces, *rest = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        high, low = np.maximum.outer(range(k), range(k)), np.minimum.outer(range(k), range(k))
        inertia, waves = high * (high + 1) // 2 + low, waves.reshape(h, 1 + entries, 2).mT
        return cls(inertia, waves[..., 0], waves[..., 1 + inertia], forces.reshape(k, -1), *rest)

    @property
    def size(self) -> int:
        return int(self.lag[-1]) + 1


def is_mechanism(spec: SystemSpec) -> bool:
    """Whether the states are a few positions, each with its velocity, measured or not."""
    return 2 * len(spec.velocities) == spec.n_states <= 2 * MOST_JOINTS


def without_idle_harmonics(form: Form, used: np.ndarray) -> tuple[Form, np.ndarray]:
    """The form that the `used` coefficients (c,) need, and the places of those that it keeps."""
    layout, kept = Layout.of(form), np.ones(len(used), bool)
    needed = used[layout.potential].any(1) | used[layout.series].any((1, 2, 3))
    kept[layout.potential[~needed]] = kept[layout.series[~needed]] = False
    return form._replace(harmonics=form.harmonics[needed]), np.flatnonzero(kept)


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
