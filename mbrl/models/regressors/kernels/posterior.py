"""The inducing-point posterior under any kernel, and the functions that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from mbrl.models import weights
from mbrl.models.regressors.evidence import LINEAR_VARIANCE
from mbrl.models.regressors.kernels.base import Covariance, KernelPrior, Structured
from mbrl.models.regressors.posterior import TOLERANCE, InducingPosterior, join, pivoted_cholesky
from mbrl.models.scaling import Scaling

BATCH = 1000  # the most rows whose covariances are in memory at once


@dataclass
class KernelPosterior(InducingPosterior, kind="KernelPosterior"):
    """On inputs in the data's units. The outputs share their `centres` (b, i)."""

    covariance: Covariance
    linear: np.ndarray  # (i,): the inputs that are features themselves, and no part of the kernel
    inputs: Scaling  # for those

    @classmethod
    def condition(
        cls,
        priors: Sequence[KernelPrior],
        x: Tensor,
        y: Tensor,
        label_variance: Tensor,
        inputs: Scaling,
        limit: int,
    ) -> Self:
        """From inputs (n, i), standardised targets (n, o) and at most `limit` inducing points."""
        covariance = priors[0].covariance.joined([prior.covariance for prior in priors[1:]])
        linear, noise = priors[0].linear, x.new_tensor([prior.noise for prior in priors])
        centres = x[covariance.order(x[:, ~linear])[:limit]]
        grams, whitens = covariance(centres[:, ~linear], centres[:, ~linear]).numpy(), []
        for prior, gram in zip(priors, grams, strict=True):
            factor, chosen, _ = pivoted_cholesky(
                gram.__getitem__, gram.diagonal(), limit, TOLERANCE * prior.white
            )
            whitens.append(x.new_zeros(1, len(chosen), len(centres)))
            whitens[-1][0, :, chosen] = weights.invert_lower(factor[chosen])
        unset = x.new_empty(0)
        self = cls(noise, centres, join(whitens), unset, unset, covariance, linear, inputs)

        features, left_out = self.features(x)
        solved, extra = [], label_variance + left_out
        for k, prior in enumerate(priors):
            rows = _decorrelated(torch.cat([features[:, k], y[:, k, None]], 1), prior, extra[:, k])
            gram = rows.T @ rows
            solved.append(weights.solve(gram[:-1, :-1], gram[:-1, -1]))
        self.mean, self.root = map(torch.stack, zip(*solved, strict=True))
        return self

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        centres, whites, priors = self.centres[:, ~self.linear], [], []
        for rows in x.reshape(-1, x.shape[-1])[:, ~self.linear].split(BATCH):
            whites.append((self.covariance(rows, centres) @ self.whiten.mT).transpose(0, 1))
            priors.append(self.covariance.diagonal(rows).T)
        white = torch.cat(whites).reshape(*x.shape[:-1], *self.whiten.shape[:2])
        left_out = torch.cat(priors).reshape(white.shape[:-1]) - white.square().sum(-1)
        linear = LINEAR_VARIANCE**0.5 * self.inputs(x)[..., None, self.linear]
        return torch.cat([linear.expand(*white.shape[:-1], -1), white], -1), left_out.clamp(min=0)

    def variance(self, x: Tensor) -> Tensor:
        variance = super().variance(x)
        if not isinstance(self.covariance, Structured):
            return variance
        rows, centres = x.reshape(-1, x.shape[-1])[:, ~self.linear], self.centres[:, ~self.linear]
        return variance + self.covariance.discrepancy(rows, centres).reshape(variance.shape)

    def mean_function(self, targets: Scaling) -> Callable[[Tensor], Tensor]:
        """From (..., i) to (..., o), in the units that `targets` standardises."""
        if self.linear.any() or not isinstance(self.covariance, Structured):
            return KernelFunctions(self, targets, self.mean[None])
        alpha = torch.einsum("oab,oa->ob", self.whiten, self.mean) * targets.sd[:, None]
        used = self.whiten.any(1).any(0)
        return self.covariance.expansion(self.centres[used], alpha[:, used], targets.mean)

    def _centre(self, x: Tensor) -> Tensor:
        return x[None]


@dataclass
class KernelFunctions:
    """p functions ψ(x) · w + ε √(variance that ψ leaves out), in the targets' units.

    With ε standard normal, a draw has the posterior's variance at every input.
    """

    posterior: KernelPosterior
    targets: Scaling
    weights: Tensor  # (p, o, d)
    epsilon: Tensor | None = None  # (p, o)

    def __call__(self, x: Tensor) -> Tensor:
        """(..., p, i) to (..., p, o). A single function takes any batch."""
        features, left_out = self.posterior.features(x.cpu())
        value = (features * self.weights.squeeze(0)).sum(-1)
        if self.epsilon is not None:  # the offset keeps the root's slope finite
            sd = (left_out + TOLERANCE * self.posterior.noise).sqrt()
            value = value + self.epsilon.squeeze(0) * sd
        return (self.targets.mean + self.targets.sd * value).to(x.device)


def _decorrelated(rows: Tensor, prior: KernelPrior, extra: Tensor) -> Tensor:
    """L⁻¹ `rows` (n, d), where L Lᵀ is their noise's tridiagonal covariance, plus `extra` (n,)."""
    total = prior.noise + extra.numpy()
    sensor = prior.sensor * np.minimum(total / prior.noise, 1)  # a negative `extra` takes from both
    bands = np.stack([total, -np.minimum(sensor, np.roll(sensor, -1))])
    lower = scipy.linalg.cholesky_banded(bands, lower=True)
    return torch.from_numpy(scipy.linalg.solve_banded((1, 0), lower, rows.numpy()))
