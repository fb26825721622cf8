"""A Gaussian process with the form of a machine's equations of motion.

    k(x, x′) = Σₖ aₖ φₖ(x) φₖ(x′) + Σ_c bump_c(x, x′) Σⱼ b_cj mⱼ(x) mⱼ(x′)

with the products φ, factors m and bumps of `Basis`. The first sum is exact for many machines, and
extrapolates as they do; the second lets any factor's coefficient vary smoothly. The kernel is
linear in the variances a and b, so they need no gradient search: MacKay's fixed point (Neural
Computation, 1992) finds them in a few Cholesky factorisations, and switches most terms off.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import Tensor

from controllers.adjustment.basis import Basis, Terms
from mbrl.core.errors import NotReadyError
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.core.subsets import farthest_first
from mbrl.models.scaling import training_pair
from mbrl.system.spec import SystemSpec

EVIDENCE_ROWS, ROWS = 120, 400  # the most that the variances, and the posterior, are fitted on
SWEEPS = 20
PRICE = 2.0  # a term grows only if it explains this many times what it would by chance
GENTLE = 30.0  # the most that a correction's variances grow beyond their first guess
RUN = 10  # rows are picked in runs of this many, so that their noise can cancel
FLOOR = 1e-6  # of a variance, as a share of its first guess; and of the noise, of the targets'


class Prior(NamedTuple):
    """One output's variances."""

    products: Tensor  # (k,): a
    bumps: Tensor  # (c, j): b
    white: Tensor  # (): of the noise that is independent from row to row
    sensor: Tensor  # (): of the noise that enters one row as +e and the next as −e

    def covariance(self, left: Terms, right: Terms, bumps: Tensor) -> Tensor:
        """Between p and n points, (p, n), given the bumps (p, c, n) between them."""
        gram = (left.products * self.products) @ right.products.T
        for bump, variances in zip(bumps.unbind(1), self.bumps, strict=True):
            if variances.any():
                gram.addcmul_(bump, (left.factors * variances) @ right.factors.T)
        return gram

    def noise(self, label_variance: Tensor, chain: Tensor) -> Tensor:
        return torch.diag(self.white + label_variance) + self.sensor * chain


@dataclass
class MechanicalMean(Saveable, kind="MechanicalMean"):
    """offset + slopes φ(x) + outputs (m(x)[factors] · Σₙ bump(x, centreₙ) weightₙ).

    Each of the c bumps has t terms, each of which multiplies one factor and adds to one output.
    """

    basis: Basis
    offset: Tensor  # (o,)
    slopes: Tensor  # (o, k)
    centres: Tensor  # (n, i), standardised
    weights: Tensor  # (c, n, t)
    factors: Tensor  # (c, t), integers
    outputs: Tensor  # (o, c t), of 0 and 1

    @classmethod
    def of(cls, basis: Basis, offset: Tensor, known: Terms, priors: Prior, alpha: Tensor) -> Self:
        """From the stacked priors of o outputs, and K⁻¹y (o, n). It drops terms that are off."""
        count, flat = known.factors.shape[1], priors.bumps.transpose(0, 1).flatten(1)
        variances, kept = flat.topk(int(flat.count_nonzero(1).max()))
        output, factor = kept // count, kept % count
        weights = (variances[..., None] * alpha[output] * known.factors.T[factor]).mT.contiguous()
        outputs = torch.eye(len(offset), dtype=offset.dtype)[:, output.flatten()]
        slopes = priors.products * (alpha @ known.products)
        return cls(basis, offset, slopes, known.z, weights, factor, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        """(..., i) to (..., o)."""
        z, factors, products = self.basis(x)
        varying = torch.einsum("...cn,cnt->...ct", self.basis.bumps(z, self.centres), self.weights)
        varying = (varying * factors[..., self.factors]).flatten(-2)
        return self.offset + products @ self.slopes.T + varying @ self.outputs.T


@dataclass
class MechanicalFit(Saveable, kind="MechanicalFit"):
    mean: MechanicalMean
    x: Tensor  # (n, i): the rows that the posterior is conditioned on
    size: Tensor  # (o,): the targets' mean square
    priors: list[Prior]
    roots: Tensor  # (o, n, n): the Cholesky factors of the targets' covariances

    def __post_init__(self) -> None:
        self.priors = [Prior(*prior) for prior in self.priors]  # a file holds plain lists


@dataclass
class MechanicalGP(Saveable, kind="MechanicalGP"):
    """A regressor for `Dynamics` without memory, and for `InverseDynamics`.

    Args:
        lead: [s] how far ahead positions are taken. Half a step suits a forward model, since the
            forces halfway through a step explain its change best.
        doubt: the variance added one standard deviation away from the data, as a share of the
            targets'. Terms that are off for the data at hand may well matter there.
    """

    spec: SystemSpec
    lead: float = 0.0
    doubt: float = 0.0
    _fit: MechanicalFit | None = field(default=None, repr=False)

    def fit(self, x: Tensor, y: Tensor) -> Self:
        """Learn from inputs (n, i) and targets (n, o), whose rows follow each other in time."""
        x, y = training_pair(x, y)
        return self._condition(Basis.of(self.spec, self.lead, x), x, y, y.mean(0), 0 * y, torch.inf)

    def fit_correction(self, x: Tensor, y: Tensor, label_variance: Tensor, spread: Tensor) -> Self:
        """As `fit`, for targets with a prior mean of 0 and variances (n, o) of their own.

        The result will be used `spread` (i,) away from the data, so it is kept gentle that far.
        On a narrow path, any input that wiggles in time with the targets would get a huge slope.
        """
        basis = Basis.of(self.spec, self.lead, x, spread)
        return self._condition(basis, x, y, 0 * y[0], label_variance, GENTLE)

    def _condition(
        self, basis: Basis, x: Tensor, y: Tensor, offset: Tensor, extra: Tensor, ceiling: float
    ) -> Self:
        runs = torch.arange(len(x)).split(RUN)
        middles = basis(x[[run[len(run) // 2] for run in runs], :]).z.numpy()
        order = farthest_first(middles, EVIDENCE_ROWS // RUN // 2)
        rows = torch.cat([runs[i] for i in order])[:ROWS]
        gaps = (rows[:, None] - rows).abs()
        chain = (2.0 * (gaps == 0) - 1.0 * (gaps == 1)).double()
        x, y, extra = x[rows], y[rows] - offset, extra[rows]
        terms, some = basis(x), slice(EVIDENCE_ROWS)
        bumps, few = basis.bumps(terms.z, terms.z), Terms(*(part[some] for part in terms))

        priors, roots = [], []
        for i, (target, variance) in enumerate(zip(y.T, extra.T, strict=True)):
            report("Fitting the models", i / y.shape[1])
            prior = maximise_evidence(
                few, bumps[some, :, some], target[some], variance[some], chain[some, some], ceiling
            )
            gram = prior.covariance(terms, terms, bumps) + prior.noise(variance, chain)
            priors.append(prior)
            roots.append(torch.linalg.cholesky(gram))
        alpha = torch.cholesky_solve(y.T[..., None], torch.stack(roots))[..., 0]
        stacked = Prior(*map(torch.stack, zip(*priors, strict=True)))
        mean = MechanicalMean.of(basis, offset, terms, stacked, alpha)
        self._fit = MechanicalFit(mean, x, y.square().mean(0), priors, torch.stack(roots))
        return self

    @property
    def fitted(self) -> MechanicalFit:
        if self._fit is None:
            raise NotReadyError("The GP hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return torch.stack([prior.white + 2 * prior.sensor for prior in self.fitted.priors])

    def predict(self, x: Tensor) -> Tensor:
        return self.fitted.mean(x)

    def variance(self, x: Tensor) -> Tensor:
        fit, basis = self.fitted, self.fitted.mean.basis
        terms, known = basis(x.reshape(-1, x.shape[-1])), basis(fit.x)
        bumps, columns = basis.bumps(terms.z, known.z), []
        for prior, root in zip(fit.priors, fit.roots, strict=True):
            cross = prior.covariance(terms, known, bumps)
            explained = torch.linalg.solve_triangular(root, cross.T, upper=False).square().sum(0)
            total = terms.products**2 @ prior.products + terms.factors**2 @ prior.bumps.sum(0)
            columns.append((total - explained).clamp(min=0))
        gap = torch.cdist(terms.z, known.z).amin(1, keepdim=True) ** 2 / x.shape[-1]
        variance = torch.stack(columns, -1) + self.doubt * fit.size * gap**2
        return variance.reshape(*x.shape[:-1], -1)


def maximise_evidence(
    terms: Terms, bumps: Tensor, y: Tensor, label_variance: Tensor, chain: Tensor, ceiling: float
) -> Prior:
    """The variances for targets (n,), whose own variances (n,) add to the noise.

    For K = Σ vᵢ Kᵢ and α = K⁻¹y, the evidence is stationary where αᵀKᵢα = tr(K⁻¹Kᵢ). Each sweep
    multiplies vᵢ by the ratio of the two, over `PRICE`, up to `ceiling` times its first guess.
    """
    _, factors, products = terms
    size, (_, shapes, _), count = y.square().mean().clamp(min=1e-100), bumps.shape, factors.shape[1]
    a = size / products.square().mean(0).clamp(min=0.3) / products.shape[1]
    a[:count] *= products.shape[1] / count  # constant coefficients are the likeliest
    first = prior = Prior(a, 0.1 * a[:count].expand(shapes, -1) / shapes, 0.01 * size, 0.01 * size)
    bumps = bumps.contiguous()

    def grown(variance: Tensor, fit: Tensor, chance: Tensor, guess: Tensor) -> Tensor:
        ratio = (fit / (PRICE * chance)).nan_to_num().clamp(0.1, 10)
        return (variance * ratio).clamp(FLOOR * guess, ceiling * guess)

    for _ in range(SWEEPS):
        gram = prior.covariance(terms, terms, bumps) + prior.noise(label_variance, chain)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        alpha = inverse @ y
        weighted = alpha[:, None] * factors
        a_fit, a_chance = (alpha @ products) ** 2, (inverse @ products * products).sum(0)
        b_fit = (bumps @ weighted * weighted[:, None]).sum(0)
        b_chance = ((inverse[:, None] * bumps) @ factors * factors[:, None]).sum(0)
        prior = Prior(
            grown(prior.products, a_fit, a_chance, first.products),
            grown(prior.bumps, b_fit, b_chance, first.bumps),
            torch.maximum(prior.white * (alpha @ alpha) / inverse.trace(), FLOOR * size),
            prior.sensor * (alpha @ chain @ alpha / (inverse * chain).sum()).nan_to_num(),
        )
    return prior._replace(bumps=prior.bumps * (prior.bumps > 10 * FLOOR * first.bumps))
