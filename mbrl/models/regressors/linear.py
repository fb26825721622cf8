"""Linear regression: the baseline that any model should beat."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import NotReadyError
from mbrl.core.storage import Saveable
from mbrl.models.expansion import Expansion
from mbrl.models.scaling import Scaling, training_pair

RIDGE = 1e-9  # of the standardised data: enough to decide between columns that are copies


@dataclass
class LinearFit(Saveable, kind="LinearFit"):
    mean: Expansion
    noise: Tensor  # (o,)
    root: Tensor  # (i, i): an output's slopes have the covariance noise · rootᵀ root


@dataclass
class LinearRegressor(Saveable, kind="LinearRegressor"):
    """Least squares with an intercept, and the usual uncertainty of its slopes."""

    _fit: LinearFit | None = field(default=None, repr=False)

    def fit(self, x: Tensor, y: Tensor) -> Self:
        x, y = training_pair(x, y)
        inputs, offset = Scaling.of(x), y.mean(0)
        z, (rows, width), outputs = inputs(x), x.shape, y.shape[1]
        identity = torch.eye(width, dtype=x.dtype)
        factor = torch.linalg.cholesky(z.T @ z + RIDGE * rows * identity)
        slopes = torch.cholesky_solve(z.T @ (y - offset), factor)
        noise = (y - offset - z @ slopes).square().sum(0) / max(rows - width - 1, 1)
        mean = Expansion(
            origin=inputs.mean,
            sharpness=x.new_zeros(outputs, width),
            centres=x.new_zeros(outputs, 0, width),
            frequencies=x.new_zeros(outputs, 0, width),
            phases=x.new_zeros(outputs, 0),
            offset=offset,
            slopes=(slopes.T * inputs.gain)[None],
            bumps=x.new_zeros(1, outputs, 0),
            waves=x.new_zeros(1, outputs, 0),
        )
        root = torch.linalg.solve_triangular(factor, identity, upper=False) * inputs.gain
        self._fit = LinearFit(mean, noise, root)
        return self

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
        slopes = mean.slopes + self.noise.sqrt()[:, None] * normal @ self.fitted.root
        nothing = mean.bumps.expand(count, -1, -1)
        return replace(mean, slopes=slopes, bumps=nothing, waves=nothing)
