"""Bayesian linear regression, y = ψ(x) · w + noise with w ~ N(0, I): a posterior in weight space.

A GP on inducing points, a linear model and a linearised mechanism all take this form. Holding rows
out, trying further inputs or learning one more row then costs a small linear solve, and no refit.
A posterior is a `mean` (..., d) and a `root` (..., d, d); its covariance is rootᵀ root.

Reference: Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2.1 and 5.4.2.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


def solve(gram: Tensor, moment: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and root, from ΨᵀΨ (..., d, d) and Ψᵀy (..., d) of rows with unit noise."""
    root = invert_lower(torch.linalg.cholesky(gram + torch.eye(gram.shape[-1], dtype=gram.dtype)))
    return _times(root.mT, _times(root, moment)), root


def variance(root: Tensor, features: Tensor) -> Tensor:
    """Of ψ · w, (..., o), for roots (o, d, d) and features (..., o, d)."""
    return each_times(root, features).square().sum(-1)


def each_times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each output's matrix (o, a, b) times its vectors (..., o, b): (..., o, a)."""
    rows = vectors.reshape(vectors.shape[:-2].numel(), *vectors.shape[-2:]).transpose(0, 1)
    return rows.bmm(matrices.mT).transpose(0, 1).reshape(*vectors.shape[:-1], matrices.shape[1])


def rank_one_update(root: Tensor, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The Kalman gain (..., d) of one row (..., d) with the variance `noise` (...,), and new root.

    The mean moves by the gain times the row's error. This is Potter's square-root form.
    """
    spread, noise = _times(root, features), noise[..., None]
    total = noise + spread.square().sum(-1, keepdim=True)
    gain = _times(root.mT, spread) / total
    shrink = spread / (1 + (noise / total).sqrt())
    return gain, root - shrink[..., None] * gain[..., None, :]


def invert_lower(lower: Tensor) -> Tensor:
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype)
    return torch.linalg.solve_triangular(lower, identity, upper=False)


@dataclass(frozen=True)
class Regression:
    """The training rows of o regressions, each divided by the standard deviation of its noise."""

    features: Tensor  # (o, rows, d)
    targets: Tensor  # (o, rows)
    sd: Tensor  # (o, rows): what they were divided by, in the targets' units
    root: Tensor  # (o, d, d): of the posterior given all rows

    @cached_property
    def leverage(self) -> Tensor:
        """(rows, o): the share of a row's error that the fit absorbs. It is below 1."""
        return variance(self.root, self.features.transpose(0, 1)).clamp(max=1 - 1e-12)

    def leave_one_out(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        """The leave-one-out errors and z-scores of the first k rows, from their errors (k, o)."""
        kept, sd = 1 - self.leverage[: len(errors)], self.sd.T[: len(errors)]
        return errors / kept, (errors / (sd * kept.sqrt())).nan_to_num()

    def weights_without(self, blocks: Sequence[np.ndarray]) -> Tensor:
        """(blocks, o, d): the posterior mean without each block of rows."""
        return torch.stack([mean for mean, _ in self._without(blocks)])

    def scores_without(self, blocks: Sequence[np.ndarray]) -> Tensor:
        """Each block's z-scores under the posterior without it, (rows, o), block after block."""
        scores = []
        for rows, (mean, lower) in zip(blocks, self._without(blocks), strict=True):
            x = self.features[:, rows]
            spread = torch.linalg.solve_triangular(lower, x.mT, upper=False).square().sum(1)
            scores.append((self.targets[:, rows] - _times(x, mean)) / (1 + spread).sqrt())
        return torch.cat(scores, 1).T

    def _without(self, blocks: Sequence[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """The mean, and the precision's Cholesky factor. The blocks must hold all rows."""
        parts = [(self.features[:, rows], self.targets[:, rows, None]) for rows in blocks]
        grams, moments = [x.mT @ x for x, _ in parts], [x.mT @ y for x, y in parts]
        for k in range(len(parts)):  # subtracting a block from the total would lose precision
            precision = torch.eye(grams[k].shape[-1], dtype=grams[k].dtype).repeat(
                len(grams[k]), 1, 1
            )
            for gram in grams[:k] + grams[k + 1 :]:
                precision += gram
            lower, moment = (
                torch.linalg.cholesky(precision),
                torch.stack(moments[:k] + moments[k + 1 :]),
            )
            yield torch.cholesky_solve(moment.sum(0), lower)[..., 0], lower

    def unexplained(self, columns: Tensor) -> Tensor:
        """Zᵀ C⁻¹ Z (o, c + 1, c + 1), where Z is `columns` (rows, c) beside an output's targets.

        C is the prior covariance of the targets. So this is the Gram matrix of the regression that
        asks whether the columns explain anything that the features can't. They should be
        standardised.
        """
        sd = (self.sd / (self.sd * self.targets).std(1, correction=0, keepdim=True)).nan_to_num(1)
        both = torch.cat([columns / sd[..., None], self.targets[..., None]], dim=-1)
        explained = self.root @ (self.features.mT @ both)
        return both.mT @ both - explained.mT @ explained


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector[..., None])[..., 0]
