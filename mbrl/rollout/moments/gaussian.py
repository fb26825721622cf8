"""Gaussians, and the moments of simple functions of them. No covariance is ever inverted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """Of y = f(x) for a Gaussian x. By Stein's lemma, Cov[x, y] = Cov[x] · jacobianᵀ."""

    mean: Tensor  # (e,)
    covariance: Tensor  # (e, e)
    jacobian: Tensor  # (e, d): the mean of ∂f/∂x


class Gaussian(NamedTuple):
    """The covariance may be singular."""

    mean: Tensor  # (d,)
    covariance: Tensor  # (d, d)

    def mapped(self, matrix: Tensor, offset: Tensor | float = 0.0) -> "Gaussian":
        """Of `matrix` x + `offset`."""
        return Gaussian(matrix @ self.mean + offset, matrix @ self.covariance @ matrix.T)

    def joined(self, y: Moments, matrix: Tensor) -> "Gaussian":
        """Of (x, y), where y is a function of `matrix` x."""
        cross = y.jacobian @ matrix @ self.covariance
        rows = torch.cat([self.covariance, cross.T], 1), torch.cat([cross, y.covariance], 1)
        return Gaussian(torch.cat([self.mean, y.mean]), torch.cat(rows))


def sines(x: Gaussian, frequencies: Tensor, phases: Tensor, mix: Tensor) -> Moments:
    """Of `mix` (e, k) sin(`frequencies` (k, d) x + `phases` (k,)).

    For a Gaussian, E[sin a] = exp(−½ Var a) sin E[a]; and 2 sin a sin b = cos(a − b) − cos(a + b).
    """
    mean, covariance = x.mapped(frequencies, phases)
    log_fade = -0.5 * covariance.diagonal()
    fade, both = log_fade.exp(), log_fade[:, None] + log_fade
    column, unrelated = mean[:, None], both.exp()
    apart = (torch.exp(both + covariance) - unrelated) * torch.cos(column - mean)
    together = (torch.exp(both - covariance) - unrelated) * torch.cos(column + mean)
    faded = mix * fade
    jacobian = (faded * mean.cos()) @ frequencies
    return Moments(faded @ mean.sin(), mix @ (apart - together) @ (mix.T / 2), jacobian)


def trigonometric(x: Gaussian, indices: Sequence[int]) -> Moments:
    """Of (sin xᵢ, cos xᵢ) for each of `indices` in turn."""
    picks = torch.eye(len(x.mean), dtype=x.mean.dtype)[list(indices)].repeat_interleave(2, 0)
    phases = x.mean.new_tensor([0, torch.pi / 2] * len(indices))
    return sines(x, picks, phases, torch.eye(len(picks), dtype=x.mean.dtype))


def signed(x: Gaussian, signs: Tensor) -> Moments:
    """Of (x, tanh(`signs` x)), nearly: tanh a is taken as erf(√π a / 2), linearised over x."""
    identity, signs = torch.eye(len(x.mean), dtype=x.mean.dtype), signs.reshape(-1, len(x.mean))
    mean, covariance = x.mapped(signs)
    flattening = (1 + torch.pi / 2 * covariance.diagonal()).rsqrt()
    a = torch.pi**0.5 / 2 * flattening * mean
    jacobian = torch.cat([identity, (flattening * torch.exp(-(a**2)))[:, None] * signs])
    return Moments(torch.cat([x.mean, a.erf()]), jacobian @ x.covariance @ jacobian.T, jacobian)


def squashed(x: Gaussian, limits: Tensor) -> Moments:
    """Of `limits` (9 sin x + sin 3x) / 8, which lies within ±`limits`."""
    identity, weights = torch.eye(len(limits), dtype=limits.dtype), torch.diag(limits / 8)
    frequencies = torch.cat([identity, 3 * identity])
    return sines(
        x, frequencies, limits.new_zeros(2 * len(limits)), torch.cat([9 * weights, weights], 1)
    )


def saturating_cost(error: Gaussian, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of 1 − exp(−½ eᵀ W e), for errors with any leading batch axes.

    For e ~ N(m, S): E[exp(−½ eᵀ W e)] = det(I + S W)^(−½) exp(−½ mᵀ W (I + S W)⁻¹ m).
    """

    def mean_rbf(weight: Tensor) -> Tensor:
        spread = torch.eye(len(weight), dtype=weight.dtype) + error.covariance @ weight
        solved = torch.linalg.solve(spread, error.mean.unsqueeze(-1)).squeeze(-1)
        return torch.exp(-((error.mean @ weight * solved).sum(-1) + spread.logdet()) / 2)

    once = mean_rbf(weight)
    return 1 - once, (mean_rbf(2 * weight) - once**2).clamp(min=0)


def quadratic_cost(error: Gaussian, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of eᵀ W e: tr(S W) + mᵀ W m, and 2 tr(S W S W) + 4 mᵀ W S W m."""
    pull, product = error.mean @ weight, error.covariance @ weight
    mean = product.diagonal(0, -2, -1).sum(-1) + (pull * error.mean).sum(-1)
    sloped = torch.einsum("...i,...ij,...j->...", pull, error.covariance, pull)
    return mean, 2 * (product * product.mT).sum((-2, -1)) + 4 * sloped
