"""Lagrange's equations in torch, and as a regressor."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, NotReadyError
from mbrl.core.storage import Saveable
from mbrl.models.mechanics.equations import Form
from mbrl.models.mechanics.identification import fewest_substeps, form_of, identify, predict_steps
from mbrl.models.scaling import training_pair
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec


@dataclass(frozen=True)
class Mechanism:
    """p mechanisms of one form, from embedded states and actions (..., p, i) to Δx (..., p, n).

    `coefficients` is (p, c). A single mechanism takes any batch.
    """

    form: Form
    space: StateSpace  # of the states and actions
    coefficients: Array

    def __call__(self, inputs: Tensor) -> Tensor:
        both, n = self.space.from_features(inputs), 2 * len(self.form.positions)
        start, actions = both[..., :n], both[..., n:]
        x, h = start, self.form.dt / self.form.substeps
        terms = self._terms(inputs.new_tensor(self.coefficients).squeeze(0))
        for _ in range(self.form.substeps):
            a = self._rate(x, actions, *terms)
            b = self._rate(x + h / 2 * a, actions, *terms)
            c = self._rate(x + h / 2 * b, actions, *terms)
            x = x + h / 6 * (a + 2 * (b + c) + self._rate(x + h * c, actions, *terms))
        return x - start

    def _terms(self, coefficients: Tensor) -> tuple[Tensor, ...]:
        """M's constant (..., k, k), its series (..., h, 2, k, k), V's (..., h, 2), and F."""
        (harmonics, k), width = self.form.harmonics.shape, len(self.form.scale)
        entries = k * (k + 1) // 2
        constant, series, forces = coefficients.split(
            [entries, 2 * harmonics * (1 + entries), k * (width + 1)], -1
        )
        series = series.unflatten(-1, (harmonics, 1 + entries, 2)).mT
        high, low = np.maximum.outer(range(k), range(k)), np.minimum.outer(range(k), range(k))
        symmetric = torch.tensor(high * (high + 1) // 2 + low)
        return (
            constant[..., symmetric],
            series[..., 1 + symmetric],
            series[..., 0],
            forces.unflatten(-1, (k, -1)),
        )

    def _rate(
        self,
        x: Tensor,
        u: Tensor,
        constant: Tensor,
        series: Tensor,
        potential: Tensor,
        forces: Tensor,
    ) -> Tensor:
        """M q̈ = F · (x, u, 1) + ∂(T − V)/∂q − Ṁ q̇."""
        places = self.form.positions.tolist(), self.form.velocities.tolist()
        q, v, harmonics = x[..., places[0]], x[..., places[1]], x.new_tensor(self.form.harmonics)
        sine, cosine = (q @ harmonics.T).sin(), (q @ harmonics.T).cos()
        fourier, slopes = torch.stack([cosine, sine], -1), torch.stack([-sine, cosine], -1)
        inertia = constant + torch.einsum("...hw,...hwij->...ij", fourier, series)
        momenta = torch.einsum("...hw,...hwij,...j->...hi", slopes, series, v)  # ∂(M q̇)/∂phase
        along_phase = (momenta * v[..., None, :]).sum(-1) / 2 - (slopes * potential).sum(-1)
        force = (forces[..., :-1] * torch.cat([x, u], -1)[..., None, :]).sum(-1) + forces[..., -1]
        force = force + along_phase @ harmonics - ((v @ harmonics.T)[..., None] * momenta).sum(-2)
        acceleration = torch.linalg.solve_ex(inertia, force[..., None])[0][..., 0]
        return torch.cat([v, acceleration], -1)[..., np.argsort(np.ravel(places)).tolist()]


@dataclass
class MechanismFit(Saveable, kind="MechanismFit"):
    form: tuple  # a `Form`
    coefficients: Array  # (c,)
    root: Array  # (c, r): their covariance is root rootᵀ
    noise: Array  # (n,)
    wide_root: Array | None = None  # as `root`, with the terms that the data didn't call for


@dataclass
class MechanismRegressor(Saveable, kind="MechanismRegressor"):
    """From embedded states and actions to the change of every state, with Laplace's uncertainty."""

    spec: SystemSpec
    _fit: MechanismFit | None = field(default=None, repr=False)

    def fit(self, x: Tensor, y: Tensor) -> Self:
        x, y = training_pair(x, y)
        rows = self._space.from_features(x).numpy()
        form, after = form_of(self.spec, rows), rows[:, : self.spec.n_states] + y.numpy()
        coefficients, root, noise, wide = identify(form, self.spec.space, rows, after)
        form = fewest_substeps(form, coefficients, rows, noise)
        self._fit = MechanismFit(form, coefficients, root[:, root.any(0)], noise, wide)
        return self

    @property
    def fitted(self) -> MechanismFit:
        if self._fit is None:
            raise NotReadyError("The mechanism hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return torch.tensor(self.fitted.noise)

    def mechanism(self, offsets: Array | float = 0.0) -> Mechanism:
        """The fitted one, or several whose coefficients differ from it by `offsets` (p, c)."""
        coefficients = np.atleast_2d(self.fitted.coefficients + offsets)
        return Mechanism(Form(*self.fitted.form), self._space, coefficients)

    def predict(self, x: Tensor) -> Tensor:
        return self.mechanism()(x)

    def variance(self, x: Tensor) -> Tensor:
        """It has no gradient."""
        fit = self.fitted
        root = fit.root if fit.wide_root is None else fit.wide_root
        return self.sensitivities(x, root).square().sum(-1)

    def sensitivities(self, x: Tensor, axes: Array) -> Tensor:
        """The slopes (..., n, r) of the prediction along `axes` (c, r) of the coefficients."""
        fit, rows = self.fitted, self._space.from_features(x).numpy(force=True)
        sets = np.vstack([fit.coefficients, fit.coefficients + 1e-4 * axes.T])
        after = predict_steps(Form(*fit.form), sets, rows.reshape(-1, rows.shape[-1]))
        slopes = x.new_tensor((after[1:] - after[0]) / 1e-4).movedim(0, -1)
        return slopes.reshape(*x.shape[:-1], *slopes.shape[1:])

    @property
    def _space(self) -> StateSpace:
        return self.spec.space.extended(self.spec.n_actions)

    def draw(self, count: int, rng: np.random.Generator) -> Mechanism:
        axes = self.fitted.root.T
        return self.mechanism(rng.standard_normal((count, len(axes))) @ axes)
