"""Linear regression: the baseline that any model should beat."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import NotReadyError
from mbrl.core.storage import Saveable
from mbrl.models.expansion import Expansion
from mbrl.models.scaling import Scaling, training_pair
from mbrl.models.weights import Regression, rank_one_update, solve

RIDGE = 1e-9  # of the standardised data: enough to decide between columns that are copies


@dataclass(frozen=True)
class FlatPrior:
    """Every input acts linearly, and with any slope."""

    noise: float

    def with_noise(self, noise: float) -> Self:
        return type(self)(noise)

    def with_inputs(self, sources: np.ndarray) -> Self:
        return self


@dataclass
class LinearFit(Saveable, kind="LinearFit"):
    mean: Expansion
    noise: Tensor  # (o,)
    root: Tensor  # (i, i): an output's slopes have the covariance noise · rootᵀ root


@dataclass
class LinearRegressor(Saveable, kind="LinearRegressor"):
    """Least squares with an intercept, and the usual uncertainty of its slopes."""

    _fit: LinearFit | None = field(default=None, repr=False)
    _gain: Tensor | float = field(default=1.0, init=False, repr=False)  # from weights to slopes

    def fit(self, x: Tensor, y: Tensor) -> Self:
        return self.condition([], x, y)

    def tune(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> list[FlatPrior]:
        shares = LinearRegressor().fit(x, y).noise * Scaling.of(y).gain ** 2
        return [FlatPrior(share) for share in shares.tolist()]

    def condition(
        self,
        priors: Sequence[FlatPrior],
        x: Tensor,
        y: Tensor,
        label_variance: Tensor | None = None,
    ) -> Self:
        """The noise comes from the residuals, whatever the priors, and is the same in every row."""
        x, y = training_pair(x, y)
        (rows, width), outputs, offset = x.shape, y.shape[1], y.mean(0)
        z, gain = _features(x)
        weights, root = solve(z.T @ z, (y - offset).T @ z)
        noise = (y - offset - z @ weights.T).square().sum(0) / max(rows - width - 1, 1)
        mean = Expansion(
            origin=x.mean(0),
            inverse_lengthscale=x.new_zeros(outputs, width),
            centres=x.new_zeros(outputs, 0, width),
            frequencies=x.new_zeros(outputs, 0, width),
            phases=x.new_zeros(outputs, 0),
            offset=offset,
            slopes=(weights * gain)[None],
            rbf_weights=x.new_zeros(1, outputs, 0),
            fourier_weights=x.new_zeros(1, outputs, 0),
        )
        self._fit, self._gain = LinearFit(mean, noise, root * gain), gain
        return self

    def regression(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Regression:
        """Its weights are in units of the noise, which lets the outputs share their features."""
        z, sd, outputs = _features(x)[0], self.noise.sqrt(), len(self.noise)
        targets = ((y - y.mean(0)) / sd).nan_to_num(0, 0, 0).T
        root = solve(z.T @ z, targets @ z)[1].expand(outputs, -1, -1)
        return Regression(z.expand(outputs, -1, -1), targets, sd.expand_as(y).T, root)

    def expand(self, weights: Tensor) -> Expansion:
        return self._with_slopes(weights * self.noise.sqrt()[:, None] * self._gain)

    def updated(self, x: Tensor, y: Tensor) -> Self:
        """Recursive least squares on the slopes. The noise stays."""
        fit, regressor = self.fitted, copy.copy(self)
        gain, root = rank_one_update(fit.root, x - fit.mean.origin, x.new_ones(()))
        slopes = fit.mean.slopes + (y - fit.mean(x))[:, None] * gain
        regressor._fit = LinearFit(self._with_slopes(slopes), fit.noise, root)
        return regressor

    @property
    def fitted(self) -> LinearFit:
        if self._fit is None:
            raise NotReadyError("The regressor hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return self.fitted.noise

    def predict(self, x: Tensor) -> Tensor:
        return self.expansion().to(x.device)(x)

    def variance(self, x: Tensor) -> Tensor:
        leverage = ((x.cpu() - self.expansion().origin) @ self.fitted.root.T).square().sum(-1)
        return (leverage[..., None] * self.noise).to(x.device)

    def expansion(self) -> Expansion:
        return self.fitted.mean

    def draw(self, count: int, rng: np.random.Generator) -> Expansion:
        mean = self.expansion()
        normal = torch.from_numpy(rng.standard_normal((count, *mean.slopes.shape[1:])))
        spread = self.noise.sqrt()[:, None] * normal @ self.fitted.root
        return self._with_slopes(mean.slopes + spread)

    def _with_slopes(self, slopes: Tensor) -> Expansion:
        mean, nothing = self.expansion(), slopes[..., :0]
        return replace(mean, slopes=slopes, rbf_weights=nothing, fourier_weights=nothing)


def _features(x: Tensor) -> tuple[Tensor, Tensor]:
    """Centred inputs (n, i), scaled so that a standard normal prior is the ridge; and that gain."""
    inputs = Scaling.of(x)
    gain = inputs.gain / (RIDGE * len(x)) ** 0.5
    return (x - inputs.mean) * gain, gain
