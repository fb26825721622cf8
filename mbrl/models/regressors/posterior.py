"""A GP's posterior in weight space, on inducing points that are chosen from the data.

With K = L Lᵀ on the inducing points Z, the features ψ(x) = (L⁻¹ k(Z, x), √slope x) have weights
with a standard normal prior, and the posterior is Bayesian linear regression. What ψ leaves out
of the kernel keeps its prior, and counts as noise on the data (FITC; Snelson and Ghahramani,
NIPS 2005). Points are added until that part is far below the noise, so the posterior is the
exact one unless a limit on their number is met first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mbrl.core.storage import Saveable
from mbrl.models import weights
from mbrl.models.expansion import bump_values
from mbrl.models.regressors.evidence import Hyperparameters

ROUNDING = 1e-12  # below this share of the signal, a pivot is rounding error
NOVEL = 0.05  # of the noise: a new input that leaves more variance out becomes an inducing point


@dataclass
class Posterior(Saveable, kind="Posterior"):
    """o independent GPs on standardised data, padded with zeros to b inducing points each."""

    sharpness: Tensor  # (o, i)
    signal: Tensor  # (o,)
    slope: Tensor  # (o, i): the prior sd of the linear part's weights
    noise: Tensor  # (o,)
    centres: Tensor  # (o, b, i): the inducing points, times the sharpness
    whiten: Tensor  # (o, b, b): L⁻¹
    mean: Tensor  # (o, i + b): of the weights, the linear ones first
    root: Tensor  # (o, i + b, i + b): the weights' covariance is rootᵀ root

    @classmethod
    def condition(
        cls,
        prior: Hyperparameters,
        x: Tensor,
        y: Tensor,
        label_variance: Tensor,
        limit: int,
        tolerance: float = 1e-3,
    ) -> Self:
        """One output's posterior, from inputs (n, i), targets (n,) and at most `limit` points.

        `tolerance` is the variance left out, summed over the data, as a share of the noise.
        """
        z = x * prior.sharpness
        factor, chosen, left_out = _pivoted_cholesky(z.numpy(), prior, limit, tolerance)
        slope = prior.slope**0.5 * (prior.sharpness > 0).double()
        sd = (prior.noise + label_variance + left_out).sqrt()
        features = torch.cat([x * slope, factor], dim=1) / sd[:, None]
        mean, root = weights.solve(features.T @ features, features.T @ (y / sd))
        signal, noise = x.new_tensor(prior.signal), x.new_tensor(prior.noise)
        whiten = weights.invert_lower(factor[chosen])
        parts = prior.sharpness, signal, slope, noise, z[chosen], whiten, mean, root
        return cls(*(part[None] for part in parts))

    @classmethod
    def stack(cls, outputs: Sequence[Self]) -> Self:
        return cls(*(_join([getattr(one, f.name) for one in outputs]) for f in fields(cls)))

    def variance(self, x: Tensor) -> Tensor:
        """Of the function, (..., o), at inputs (..., i)."""
        features, left_out = self.features(x)
        return weights.variance(self.root, features) + left_out

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """ψ (..., o, i + b) at inputs (..., i), and the variance (..., o) that it leaves out."""
        x = x.unsqueeze(-2)
        kernel = self.signal[:, None] * bump_values(x * self.sharpness, self.centres)
        white = torch.einsum("oab,...ob->...oa", self.whiten, kernel)
        left_out = (self.signal - white.square().sum(-1)).clamp(min=0)
        return torch.cat([x * self.slope, white], dim=-1), left_out

    def updated(self, x: Tensor, y: Tensor, limit: int) -> Self:
        """After one more input (i,) and its targets (o,), with at most `limit` inducing points.

        The weights take a Kalman update, after the input has joined the inducing points if they
        don't span it. Reference: Csató and Opper, Neural Computation 2002.
        """
        posterior, (features, left_out) = self, self.features(x)
        if (novel := left_out > NOVEL * self.noise).any() and self.centres.shape[1] < limit:
            row = torch.einsum("oa,oab->ob", features[:, len(x) :], self.whiten)
            whiten, root = pad(self.whiten, (0, 1, 0, 1)), pad(self.root, (0, 1, 0, 1))
            pivot = torch.where(novel, left_out.rsqrt(), 0)
            whiten[:, -1], root[:, -1, -1] = pad(-row, (0, 1), value=1) * pivot[:, None], 1
            centres = torch.cat([self.centres, (x * self.sharpness)[:, None]], dim=1)
            mean = pad(self.mean, (0, 1))
            posterior = replace(self, centres=centres, whiten=whiten, mean=mean, root=root)
            features, left_out = posterior.features(x)
        gain, root = weights.rank_one_update(posterior.root, features, self.noise + left_out)
        error = y - (features * posterior.mean).sum(-1)
        return replace(posterior, mean=posterior.mean + gain * error[:, None], root=root)


def _pivoted_cholesky(
    z: np.ndarray, prior: Hyperparameters, limit: int, tolerance: float
) -> tuple[Tensor, list[int], Tensor]:
    """A factor (n, b) of the bump kernel, its pivots, and the variance (n,) that it leaves out."""
    rows = np.zeros((min(limit, len(z)), len(z)))
    left_out = np.full(len(z), prior.signal)
    chosen: list[int] = []
    for rank, row in enumerate(rows):
        pivot = int(left_out.argmax())
        enough = (
            left_out.sum() < tolerance * prior.noise or left_out[pivot] < ROUNDING * prior.signal
        )
        if chosen and enough:
            break
        column = prior.signal * np.exp(-0.5 * np.square(z - z[pivot]).sum(1))
        row[:] = (column - rows[:rank, pivot] @ rows[:rank]) / np.sqrt(left_out[pivot])
        left_out = np.maximum(left_out - row**2, 0)
        chosen.append(pivot)
    return torch.from_numpy(rows[: len(chosen)].T), chosen, torch.from_numpy(left_out)


def _join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate along the first axis, padding the ends of the others with zeros."""
    joined = parts[0].new_zeros(len(parts), *np.max([part.shape for part in parts], axis=0)[1:])
    for slot, part in zip(joined, parts, strict=True):
        slot[tuple(map(slice, part.shape[1:]))] = part[0]
    return joined
