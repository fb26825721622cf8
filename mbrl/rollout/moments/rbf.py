"""The exact moments of a GP, or of an RBF network, at a Gaussian input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from mbrl.models.regressors.gp import GaussianFit
from mbrl.models.regressors.posterior import Posterior
from mbrl.rollout.moments.gaussian import Gaussian, Moments


@dataclass
class RBFFunction:
    """o outputs on the bases d = x − origin and φ_b = exp(−½ |d / lengthscale − centre_b|²).

    Given x, an output has the mean offset + slopes · d + weights · φ and, if it is a GP's, the
    variance signal + (d, φ)ᵀ form (d, φ).
    """

    origin: Tensor  # (i,)
    inverse_lengthscale: Tensor  # (o, i)
    centres: Tensor  # (o, b, i)
    offset: Tensor  # (o,)
    slopes: Tensor  # (o, i)
    weights: Tensor  # (o, b)
    signal: Tensor | None = None  # (o,)
    form: Tensor | None = None  # (o, i + b, i + b)

    @classmethod
    def of_gp(cls, fit: GaussianFit) -> Self:
        """The latent function of a fitted GP, in its data's units."""
        posterior, gain, sd = fit.posterior, fit.inputs.gain, fit.targets.sd
        assert isinstance(posterior, Posterior)  # the default kernel's
        parts = zip(
            posterior.slope * gain, posterior.whiten * posterior.signal[:, None, None], strict=True
        )
        to_features = (
            torch.stack([torch.block_diag(s.diag(), w) for s, w in parts]) * sd[:, None, None]
        )
        covariance = posterior.root.mT @ posterior.root
        covariance.diagonal(0, 1, 2)[:, len(gain) :] -= 1  # the prior's share is in the signal
        both = (posterior.mean[:, None] @ to_features)[:, 0]
        return cls(
            origin=fit.inputs.mean,
            inverse_lengthscale=posterior.inverse_lengthscale * gain,
            centres=posterior.centres,
            offset=fit.targets.mean,
            slopes=both[:, : len(gain)],
            weights=both[:, len(gain) :],
            signal=posterior.signal * sd**2,
            form=to_features.mT @ covariance @ to_features,
        )

    def moments(self, x: Gaussian) -> Moments:
        """Each φ_b(x) times the Gaussian density is again a Gaussian, whose mass is E[φ_b]."""
        mean, covariance, inputs = x.mean - self.origin, x.covariance, len(self.origin)
        gaps = self.centres - (mean * self.inverse_lengthscale)[:, None]  # (o, b, i)
        log_at_mean = -gaps.square().sum(-1) / 2
        pulls = gaps * self.inverse_lengthscale[:, None]  # the gradients of log φ at the mean

        # I + S diag(precision), for each output's RBFs and then for each pair's products
        identity, precisions = self._precisions
        inverses, logdets = _InverseAndLogdet.apply(identity + covariance * precisions)
        sizes = len(self.offset), self._pairs.shape[1]
        (inverse, of_pairs), (logdet, pair_logdets) = inverses.split(sizes), logdets.split(sizes)
        eased = pulls @ inverse
        shifts = eased @ covariance  # of the product's mean from that of x
        expected = torch.exp(log_at_mean + ((shifts * pulls).sum(-1) - logdet) / 2)
        terms = self.weights * expected
        rbf_mean, rbf_jacobian = terms.sum(-1), (terms[..., None] * eased).sum(1)

        jacobian = self.slopes + rbf_jacobian
        result = jacobian @ covariance @ jacobian.T - rbf_jacobian @ covariance @ rbf_jacobian.T
        products = self._products(of_pairs @ covariance, pair_logdets, log_at_mean, pulls)
        result = result + products - rbf_mean.outer(rbf_mean)
        if self.form is not None and self.signal is not None:
            linear = (self.form[:, :inputs, :inputs] * (covariance + mean.outer(mean))).sum((1, 2))
            mixed = self.form[:, inputs:, :inputs] * expected[..., None] * (mean + shifts)
            result = result + torch.diag(self.signal + linear + 2 * mixed.sum((1, 2)))
        return Moments(self.offset + self.slopes @ mean + rbf_mean, result, jacobian)

    def _products(
        self, narrowed: Tensor, logdets: Tensor, log_at_mean: Tensor, pulls: Tensor
    ) -> Tensor:
        """(o, o): for each pair of outputs, the weighted sum of E[φ_b φ_c] over all b and c.

        `narrowed` (pairs, i, i) is the covariance of such a product with the density of x.
        log E[φ_b φ_c] is a term in b, one in c and a dot product, so one matrix product gives it.
        """
        pulls = pulls[self._pairs]  # (2, pairs, b, i)
        shifts = pulls @ narrowed
        of_left, of_right = log_at_mean[self._pairs] + (shifts * pulls).sum(-1) / 2
        ones = torch.ones_like(of_left)
        left = torch.cat([shifts[0], torch.stack([of_left - logdets / 2, ones], -1)], -1)
        right = torch.cat([pulls[1], torch.stack([ones, of_right], -1)], -1)
        return _WeightedExponentials.apply(left, right, self._pair_weights)[self._pair_numbers]

    @cached_property
    def _precisions(self) -> tuple[Tensor, Tensor]:
        """The identity (i, i), and the precisions (o + pairs, 1, i)."""
        own = self.inverse_lengthscale.square()
        precisions = torch.cat([own, own[self._pairs].sum(0)])[:, None]
        return torch.eye(own.shape[1], dtype=own.dtype), precisions

    @cached_property
    def _pair_numbers(self) -> Tensor:
        """(o, o): each two outputs' place in `_pairs`."""
        first, second = self._pairs
        numbers = first.new_zeros(len(self.offset), len(self.offset))
        numbers[first, second] = numbers[second, first] = torch.arange(len(first))
        return numbers

    @cached_property
    def _pairs(self) -> Tensor:
        return torch.triu_indices(len(self.offset), len(self.offset))

    @cached_property
    def _pair_weights(self) -> Tensor:
        first, second = self._pairs
        weights = self.weights[first, :, None] * self.weights[second, None, :]
        if self.form is not None:
            weights[first == second] += self.form[:, len(self.origin) :, len(self.origin) :]
        return weights


class _InverseAndLogdet(torch.autograd.Function):
    """Of matrices (k, i, i): (k, i, i) and (k, 1). Both gradients come from the inverse alone."""

    @staticmethod
    def forward(context: Any, matrices: Tensor) -> tuple[Tensor, Tensor]:
        inverse = torch.linalg.inv_ex(matrices).inverse
        context.save_for_backward(inverse)
        return inverse, torch.linalg.slogdet(matrices).logabsdet[:, None]

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> Tensor:
        turned = context.saved_tensors[0].mT
        return outer[1][..., None] * turned - turned @ outer[0] @ turned


class _WeightedExponentials(torch.autograd.Function):
    """Σ weights ∘ exp(left rightᵀ) for each of a batch.

    This is nearly all the work of moment matching. Taking the gradient at once, while the (b, b)
    matrix is in the cache, spares autograd from keeping one for every pair and step.
    """

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        to_left, to_right = torch.empty_like(left), torch.empty_like(right)
        context.bare = torch.empty_like(weights) if context.needs_input_grad[2] else None
        for i, weight in enumerate(weights):
            terms = (left[i] @ right[i].T).clamp_(min=-200).exp_()  # lower would be subnormal
            if context.bare is not None:
                context.bare[i] = terms
            terms *= weight
            torch.mm(terms, right[i], out=to_left[i])
            torch.mm(terms.T, left[i], out=to_right[i])
        context.slopes = to_left, to_right
        return to_left[..., -2].sum(-1)  # that column of `right` holds ones

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        parts = (*context.slopes, context.bare)
        return tuple(None if part is None else outer[0][:, None, None] * part for part in parts)
