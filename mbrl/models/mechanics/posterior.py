"""An identified mechanism: its coefficients with their uncertainty, in physical terms too."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH
from mbrl.core.storage import Saveable
from mbrl.models.mechanics.identification import Estimate
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.system.spec import SystemSpec

UNSEEN = 0.01  # the prior variance of a term that was taken out, for `wide_root`
MOST_AXES = 4 * WIDTH - 1  # of `wide_root`; of more, random combinations stand in
NUDGE = 1e-4
# What no amount of data removes: friction is rounded off, and a lag averaged over each step.
FORM_ERROR, LAG_ERROR = 0.01, 0.03  # shares of a value, and of the step
DEAD_ZONE_ERROR = 0.03  # a dead zone takes up the stiction that rounded friction lacks


class Parameter(NamedTuple):
    """An estimate and its standard deviation."""

    value: float
    sd: float


@dataclass(frozen=True)
class MechanismPosterior(Saveable, kind="MechanismPosterior"):
    """Laplace's approximation to a mechanism's coefficients, and its `delay` [steps].

    Attributes:
        root: (c, r) the covariance is root rootᵀ.
        wide_root: as `root`, allowing for the terms that the data gave no reason for. They may
            still matter where the data hasn't been.
    """

    mean: Mechanism
    root: Array
    wide_root: Array
    delay: int = 0

    @classmethod
    def of(cls, fit: Estimate) -> Self:
        wide = fit.root(np.where(fit.prior.switches, fit.variance, fit.variance.clip(min=UNSEEN)))
        if wide.shape[1] > MOST_AXES:
            mixing = np.random.default_rng(0).standard_normal((wide.shape[1], MOST_AXES))
            wide = wide @ mixing / np.sqrt(MOST_AXES)
        mean = Mechanism(fit.form._replace(dt=fit.segments.record.spec.dt), fit.coefficients[None])
        return cls(mean, fit.root(fit.variance), wide, fit.segments.delay)

    def reformed(self, **changes: float) -> Self:
        return replace(self, mean=self.mean.reformed(**changes))

    def draw(self, count: int, rng: np.random.Generator) -> Mechanism:
        offsets = rng.standard_normal((count, self.root.shape[1])) @ self.root.T
        coefficients, first = self.mean.coefficients + offsets, self.mean.layout.dry[0]
        coefficients[:, first:] = coefficients[:, first:].clip(min=0)
        return replace(self.mean, coefficients=coefficients)

    def variance(self, states: Array, commands: Array) -> Array:
        """Of the next states (b, n + m), to first order, after states and commands (b, m)."""
        count = len(self._nudged.coefficients)
        after = self._nudged.run(states.repeat(count, 0), commands.repeat(count, 0)[:, None])
        after = after.reshape(len(states), count, -1)
        return np.square((after - after[:, -1:]) / NUDGE).sum(1)

    @cached_property
    def _nudged(self) -> Mechanism:
        """One for each axis of the spread, and then copies of the mean to fill the last block."""
        axes = np.pad(self.wide_root.T, [(0, WIDTH - self.wide_root.shape[1] % WIDTH), (0, 0)])
        return replace(self.mean, coefficients=self.mean.coefficients + NUDGE * axes)

    @property
    def has_lag(self) -> bool:
        return bool(self.mean.coefficients[0, self.mean.layout.lag].any())

    def parameters(self, spec: SystemSpec) -> dict[str, Parameter]:
        """The terms that were found, by name, such as "x: dry friction" or "force: dead zone".

        Forces are in the unit of the action with the largest effect, and the inertias follow: for a
        force in N and a position in m, they are in kg. An inertia is its mean over a turn.
        """
        layout, form, n = self.mean.layout, self.mean.form, spec.n_states
        sets = self.mean.coefficients + NUDGE * np.pad(self.root.T, [(1, 0), (0, 0)])
        gains = layout.forces[:, n:-1]
        effects = abs(sets[0, gains]) * form.scale[n:] * form.scale[form.velocities, None]
        scaled = sets / (abs(sets[:, [gains.flat[effects.argmax()]]]) if effects.any() else 1)
        joints, found = list(spec.velocities), {}
        angles = [_angle(harmonic, joints) for harmonic in form.harmonics]
        for i, joint in enumerate(joints):
            for j, other in enumerate(joints[: i + 1]):
                name = f"{joint}: inertia" if i == j else f"{other} and {joint}: coupled inertia"
                found[name] = scaled[:, layout.inertia[i, j]]
                for angle, places in zip(angles, layout.series[..., i, j], strict=True):
                    found[f"{name}, swing with {angle}"] = np.hypot(*scaled[:, places].T)
            forces = scaled[:, layout.forces[i]].T
            found[f"{joint}: viscous friction"] = -forces[form.velocities[i]]
            found[f"{joint}: dry friction"] = scaled[:, layout.dry[i]]
            found[f"{joint}: spring"] = -forces[form.positions[i]]
            found[f"{joint}: constant force"] = forces[-1]
            for action, gain in zip(spec.actions, forces[n:-1], strict=True):
                found[f"{joint}: gain of {action}"] = gain
        for angle, places in zip(angles, layout.potential, strict=True):
            found[f"gravity torque on {angle}"] = np.hypot(*scaled[:, places].T)
        for i, action in enumerate(spec.actions):
            dead, inverse, lag = (sets[:, places[i]] for places in layout[-3:])
            found[f"{action}: dead zone"], found[f"{action}: lag [s]"] = dead, lag
            found[f"{action}: saturation"] = 1 / inverse if inverse[0] else inverse
        terms = {}
        for name, (value, *nudged) in found.items():
            bias = (DEAD_ZONE_ERROR if name.endswith("dead zone") else FORM_ERROR) * value
            bias += LAG_ERROR * form.dt if name.endswith("[s]") else 0
            sd = np.linalg.norm(np.array(nudged) - value) / NUDGE
            terms[name] = Parameter(float(value), float(np.hypot(sd, bias)))
        return {name: term for name, term in terms.items() if term.value}


def _angle(harmonic: Array, joints: list[str]) -> str:
    signs = {1: "+ ", -1: "− ", 2: "+ 2 "}
    terms = [
        signs[int(count)] + name for count, name in zip(harmonic, joints, strict=True) if count
    ]
    return " ".join(terms).removeprefix("+ ")
