"""A GP's posterior in weight space, on inducing points that are chosen from the data.

With K = L Lᵀ on the inducing points Z, the features ψ(x) = L⁻¹ k(Z, x), after any linear ones, have
weights with a standard normal prior, and the posterior is Bayesian linear regression. What ψ leaves
out of the kernel keeps its prior, and counts as noise on the data (FITC; Snelson and Ghahramani,
NIPS 2005). Points are added until that part is far below the noise, so the posterior is the
exact one unless a limit on their number is met first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models import weights
from mbrl.models.expansion import rbf_values
from mbrl.models.regressors.evidence import Hyperparameters

ROUNDING = 1e-12  # below this share of the signal, a pivot is rounding error
TOLERANCE = 1e-3  # of the noise: the variance that may be left out, summed over the data
RESIDUAL_POINTS = 100  # at most, beside a linear mean
NOVEL = 0.05  # of the noise: a new input that leaves more variance out becomes an inducing point


@dataclass
class InducingPosterior(Saveable, ABC, kind="InducingPosterior"):
    """o independent GPs on standardised targets. Zeros pad each to the d weights of the largest."""

    noise: Tensor  # (o,)
    centres: Tensor  # (..., b, i): the inducing points
    whiten: Tensor  # (o, r, b): L⁻¹, which gives the last r features
    mean: Tensor  # (o, d): of the weights
    root: Tensor  # (o, d, d): the weights' covariance is rootᵀ root

    @abstractmethod
    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """ψ (..., o, d) at inputs (..., i), and the variance (..., o) that it leaves out."""

    @abstractmethod
    def _centre(self, x: Tensor) -> Tensor:
        """An input (i,), as a row of `centres`."""

    def variance(self, x: Tensor) -> Tensor:
        """Of the function, (..., o), at inputs (..., i)."""
        features, left_out = self.features(x)
        return weights.variance(self.root, features) + left_out

    def updated(self, x: Tensor, y: Tensor, limit: int) -> Self:
        """After one more input (i,) and its targets (o,), with at most `limit` inducing points.

        The weights take a Kalman update, after the input has joined the inducing points if they
        don't span it. Reference: Csató and Opper, Neural Computation 2002.
        """
        posterior, (features, left_out) = self, self.features(x)
        if (novel := left_out > NOVEL * self.noise).any() and self.centres.shape[-2] < limit:
            row = torch.einsum("oa,oab->ob", features[:, -self.whiten.shape[1] :], self.whiten)
            whiten, root = pad(self.whiten, (0, 1, 0, 1)), pad(self.root, (0, 1, 0, 1))
            pivot = torch.where(novel, left_out.rsqrt(), 0)
            whiten[:, -1], root[:, -1, -1] = (pad(-row, (0, 1), value=1) * pivot[:, None], 1)
            centres, mean = torch.cat([self.centres, self._centre(x)], -2), pad(self.mean, (0, 1))
            posterior = replace(self, centres=centres, whiten=whiten, mean=mean, root=root)
            features, left_out = posterior.features(x)
        gain, root = weights.rank_one_update(posterior.root, features, self.noise + left_out)
        error = y - (features * posterior.mean).sum(-1)
        return replace(posterior, mean=posterior.mean + gain * error[:, None], root=root)


@dataclass
class Posterior(InducingPosterior, kind="Posterior"):
    """Of the default kernel, on standardised inputs. `centres` (o, b, i) are in lengthscales."""

    inverse_lengthscale: Tensor  # (o, i)
    signal: Tensor  # (o,)
    slope: Tensor  # (o, i): the prior sd of the linear part's weights

    @classmethod
    def condition(
        cls,
        prior: Hyperparameters,
        x: Tensor,
        y: Tensor,
        label_variance: Tensor,
        limit: int,
        tolerance: float = TOLERANCE,
    ) -> Self:
        """One output's posterior, from inputs (n, i), targets (n,) and at most `limit` points.

        `tolerance` is the variance left out, summed over the data, as a share of the noise.
        """
        z = x * prior.inverse_lengthscale
        points, diagonal = z.numpy(), np.full(len(z), prior.signal)
        factor, chosen, left_out = pivoted_cholesky(
            lambda row: prior.signal * np.exp(-0.5 * np.square(points - points[row]).sum(1)),
            diagonal,
            min(limit, RESIDUAL_POINTS) if prior.linear_mean else limit,
            tolerance * prior.noise,
        )
        slope = prior.slope**0.5 * ((prior.inverse_lengthscale > 0) | prior.linear_mean).double()
        sd = (prior.noise + label_variance + left_out).sqrt()
        features = torch.cat([x * slope, factor], dim=1) / sd[:, None]
        mean, root = weights.solve(features.T @ features, features.T @ (y / sd))
        signal, noise = x.new_tensor(prior.signal), x.new_tensor(prior.noise)
        whiten = weights.invert_lower(factor[chosen])
        parts = (noise, z[chosen], whiten, mean, root, prior.inverse_lengthscale, signal, slope)
        return cls(*(part[None] for part in parts))

    @classmethod
    def stack(cls, outputs: Sequence[Self]) -> Self:
        return cls(*(join([getattr(one, f.name) for one in outputs]) for f in fields(cls)))

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.unsqueeze(-2)
        kernel = self.signal[:, None] * rbf_values(x * self.inverse_lengthscale, self.centres)
        white = weights.each_times(self.whiten, kernel)
        left_out = (self.signal - white.square().sum(-1)).clamp(min=0)
        return torch.cat([x * self.slope, white], dim=-1), left_out

    def _centre(self, x: Tensor) -> Tensor:
        return (x * self.inverse_lengthscale)[:, None]


def pivoted_cholesky(
    column: Callable[[int], Array], diagonal: Array, limit: int, tolerance: float
) -> tuple[Tensor, list[int], Tensor]:
    """A factor (n, b) of a kernel matrix, its pivots, and the variance (n,) that it leaves out."""
    rows, left_out = np.zeros((min(limit, len(diagonal)), len(diagonal))), diagonal
    rounding = ROUNDING * diagonal.max()
    chosen: list[int] = []
    for rank, row in enumerate(rows):
        pivot = int(left_out.argmax())
        if chosen and (left_out.sum() < tolerance or left_out[pivot] < rounding):
            break
        row[:] = (column(pivot) - rows[:rank, pivot] @ rows[:rank]) / np.sqrt(left_out[pivot])
        left_out = np.maximum(left_out - row**2, 0)
        chosen.append(pivot)
    return torch.from_numpy(rows[: len(chosen)].T), chosen, torch.from_numpy(left_out)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate along the first axis, padding the ends of the others with zeros."""
    joined = parts[0].new_zeros(len(parts), *np.max([part.shape for part in parts], axis=0)[1:])
    for slot, part in zip(joined, parts, strict=True):
        slot[tuple(map(slice, part.shape[1:]))] = part[0]
    return joined
