"""The hyperparameters of a GP that is a linear mean, with an RBF term on what that misses."""

from dataclasses import replace

import numpy as np
import scipy.special
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mbrl.core.progress import report
from mbrl.models.regressors.evidence import (
    FLOOR,
    LENGTHSCALE,
    LINEAR_VARIANCE,
    Hyperparameters,
    evidence_rows,
    is_crowded,
    maximise_evidence,
)

LEAST_NOISE = 1e-7  # of a linear mean's targets' variance; any less would spoil its Cholesky factor
GENTLE = 0.1  # the signal of an RBF term that isn't tuned
COLLINEAR = 1e-12  # of the largest eigenvalue
SHORT = 0.7  # a lengthscale
SCREENING_ROWS, COSINES, MOST_SCREENED = 2000, 8, 4


def tune_residuals(
    x: Tensor, y: Tensor, curved: np.ndarray, *, gentle: bool
) -> list[Hyperparameters]:
    """For each target (n, o), a linear mean of inputs (n, i), and an RBF term on the `curved` (i,).

    That term is tuned on the residuals of least squares on all rows, whose slopes it may correct.
    If there are too many inputs for that, each target's are screened first. If `gentle`, it is set
    and not tuned.
    """
    values, axes = torch.linalg.eigh(x.T @ x)
    kept = values > COLLINEAR * values[-1]
    basis = x @ (axes[:, kept] * values[kept].rsqrt())
    errors = y - basis @ (basis.T @ y)
    left = (errors.square().sum(0) / max(len(x) - basis.shape[1] - 1, 1)).clamp(min=LEAST_NOISE)
    flat, priors = x.new_zeros(x.shape[1]), list[Hyperparameters]()
    some = evidence_rows(x[:, curved], y.shape[1]) if curved.any() and not gentle else None
    seen, starts = np.tile(curved, (y.shape[1], 1)), [LENGTHSCALE[0]]
    if some is not None and is_crowded(curved.sum(), y.shape[1]):
        seen[:, curved] = _screened(x[:, curved], basis, errors)
        starts.append(SHORT)  # from a long lengthscale, a fast ripple passes for noise
    for error, share, own in zip(errors.T, left.tolist(), torch.tensor(seen), strict=True):
        prior = Hyperparameters(flat, FLOOR * share, LINEAR_VARIANCE, share, linear_mean=True)
        if gentle:
            prior = replace(prior, inverse_lengthscale=(flat + own) / LENGTHSCALE[0], signal=GENTLE)
        elif some is not None and share > LEAST_NOISE and own.any():
            report("Fitting what the linear model misses", len(priors) / len(left))
            target, linear = error[some] / share**0.5, basis[some] * (len(x) / kept.sum()) ** 0.5
            doubted = np.ones(int(own.sum()), bool)
            found = maximise_evidence(x[some][:, own], target, 0 * target, doubted, linear, starts)
            prior = replace(
                prior,
                inverse_lengthscale=flat.masked_scatter(own, found.inverse_lengthscale),
                signal=found.signal * share,
                noise=max(found.noise * share, LEAST_NOISE),
            )
        priors.append(prior)
    return priors


def _screened(x: Tensor, basis: Tensor, errors: Tensor) -> np.ndarray:
    """(o, i): the few inputs (n, i) that best explain each of the `errors` (n, o) of a linear fit.

    An input's score is the χ² statistic of a cosine series in it, or of its best product with
    another, less what chance would give (Fan, Feng and Song, JASA 2011).
    """
    x, basis, errors = (part[:: 1 + len(x) // SCREENING_ROWS] for part in (x, basis, errors))
    basis, (rows, count) = torch.linalg.qr(pad(basis, (0, 1), value=1))[0], x.shape

    def beyond_linear(terms: Tensor) -> Tensor:
        return normalize(terms - basis @ (basis.T @ terms), dim=0)

    errors = beyond_linear(errors) * max(rows - basis.shape[1], 0) ** 0.5
    lowest, highest = x.aminmax(dim=0)
    phases = torch.pi * ((x - lowest) / (highest - lowest)).nan_to_num()
    series = beyond_linear((phases[..., None] * torch.arange(1, COSINES + 1)).cos().flatten(1))
    series = torch.linalg.qr(series.reshape(rows, count, COSINES).transpose(0, 1))[0]
    chance = scipy.special.chdtri([COSINES, 1], [0.1 / count, 0.2 / count**2])
    scores = (series.mT @ errors).square().sum(1) - chance[0]
    for i in range(count - 1):
        products = (beyond_linear(x[:, i, None] * x[:, i + 1 :]).T @ errors).square() - chance[1]
        scores[i:] = torch.maximum(scores[i:], torch.cat([products.amax(0)[None], products]))
    best = scores.topk(min(MOST_SCREENED, count), dim=0).values
    return (scores >= torch.maximum(best[-1], best[0] / 2).clamp(min=1e-9)).T.numpy()
