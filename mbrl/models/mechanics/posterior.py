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

        Their units are as the `parameters` of the form's `Terms` say.
        """
        layout, form = self.mean.layout, self.mean.form
        sets = self.mean.coefficients + NUDGE * np.pad(self.root.T, [(1, 0), (0, 0)])
        found = form.terms.parameters(form, spec, sets)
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
