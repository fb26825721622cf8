"""A kernel with the form of a machine's equations of motion.

    k(x, x′) = Σₖ aₖ φₖ(x) φₖ(x′) + Σ_c rbf_c(x, x′) Σⱼ b_cj mⱼ(x) mⱼ(x′)

with the products φ, factors m and radial basis functions of `Basis`. The first sum is exact for
many machines, and extrapolates as they do; the second lets any factor's coefficient vary smoothly.
The kernel is linear in the variances a and b, and the evidence switches most of them off.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import InputError
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.coverage import representative
from mbrl.models.regressors.evidence import FLOOR
from mbrl.models.regressors.kernels.base import KernelPrior
from mbrl.models.regressors.kernels.basis import Basis, Terms
from mbrl.models.scaling import Scaling
from mbrl.system.spec import SystemSpec

EVIDENCE_ROWS = 120  # the most that the variances are fitted on
RUN = 10  # rows are picked in runs of this many, so that their sensor noise can cancel
SWEEPS = 20  # of the fixed point
TERM_PRICE = 2.0  # a variance grows only if its term explains this many times what chance would
CEILING = 30.0  # with a `spread`, the most that a variance grows beyond its first guess


@dataclass
class MechanicalKernel(Saveable, kind="MechanicalKernel"):
    """A kernel for `GaussianProcess`, made of the terms of a machine's equations of motion.

    It extrapolates as a machine does, given a spec that names its angles and velocities. Its
    inputs are those of `Dynamics` or `InverseDynamics`, and its rows follow each other in time.

    Args:
        lead: how many steps ahead positions are taken. Half a step suits `Dynamics`, since the
            forces halfway through a step explain its change best; `InverseDynamics` wants 0.
        discrepancy: the variance added one standard deviation away from the data, as a share of
            the targets'. Terms that are off for the data at hand may well matter there.
        spread: (i,) how far from the data the result will be used. Slopes are kept gentle that
            far: on a narrow path, any input that varies with the targets would get a huge one.
    """

    spec: SystemSpec
    lead: float = 0.5
    discrepancy: float = 0.0
    spread: Tensor | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.spec, SystemSpec):
            raise InputError("MechanicalKernel takes the plant's SystemSpec: mbrl.spec_of(env).")

    def tune(
        self, x: Tensor, y: Tensor, label_variance: Tensor, inputs: Scaling
    ) -> list[KernelPrior]:
        if x.shape[1] < self.spec.space.feature_size:
            raise InputError(
                f"This MechanicalKernel is for the states {', '.join(self.spec.states)}, but the "
                f"model has only {x.shape[1]} inputs. Give both the same spec."
            )
        basis = Basis.of(self.spec, self.lead * self.spec.dt, x, self.spread)
        rows = _in_runs(basis, x)[:EVIDENCE_ROWS]
        terms, priors = basis(x[rows]), []
        rbf = basis.rbf_values(terms.z, terms.z).contiguous()
        for i, (target, variance) in enumerate(zip(y[rows].T, label_variance[rows].T, strict=True)):
            report("Fitting the model", i / y.shape[1])
            priors.append(self._tune(basis, terms, rbf, target, variance, rows))
        return priors

    def _tune(
        self, basis: Basis, terms: Terms, rbf: Tensor, y: Tensor, variance: Tensor, rows: np.ndarray
    ) -> KernelPrior:
        z, factors, products = terms
        size, count = y.square().mean().clamp(min=1e-100), factors.shape[1]
        a = size / products.square().mean(0).clamp(min=0.3) / products.shape[1]
        a[:count] *= products.shape[1] / count  # constant coefficients are the likeliest
        first = a, 0.1 * a[:count].expand(rbf.shape[1], -1) / rbf.shape[1]

        def statistics(inverse: Tensor, alpha: Tensor) -> list[tuple[Tensor, Tensor]]:
            weighted = alpha[:, None] * factors
            b_fit = (rbf @ weighted * weighted[:, None]).sum(0)
            b_trace = ((inverse[:, None] * rbf) @ factors * factors[:, None]).sum(0)
            a_trace = (inverse @ products * products).sum(0)
            return [((alpha @ products) ** 2, a_trace), (b_fit, b_trace)]

        def gram(variances: Sequence[Tensor]) -> Tensor:
            return _gram(terms, terms, rbf, *variances)

        ceiling = torch.inf if self.spread is None else CEILING
        (a, b), white, sensor = tune_variances(first, gram, statistics, y, variance, rows, ceiling)
        b = b * (b > 10 * FLOOR * first[1])
        tuned = MechanicalCovariance(basis, a[None], b[None], a.new_tensor([self.discrepancy]))
        return KernelPrior(tuned, white, sensor, np.zeros(z.shape[1], bool))


@dataclass
class MechanicalCovariance(Saveable, kind="MechanicalCovariance"):
    """The tuned kernels of o outputs, which share their basis."""

    basis: Basis
    constant: Tensor  # (o, k): the variances a
    varying: Tensor  # (o, c, j): the variances b
    remote: Tensor  # (o,): the discrepancy one standard deviation away from the data

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        left, right = self.basis(x), self.basis(centres)
        rbf, outputs = (
            self.basis.rbf_values(left.z, right.z),
            zip(self.constant, self.varying, strict=True),
        )
        return torch.stack([_gram(left, right, rbf, a, b) for a, b in outputs])

    def diagonal(self, x: Tensor) -> Tensor:
        _, factors, products = self.basis(x)
        return self.constant @ products.T**2 + self.varying.sum(1) @ factors.T**2

    def order(self, x: Tensor) -> np.ndarray:
        return _in_runs(self.basis, x)

    def joined(self, others: Sequence[Self]) -> Self:
        names, outputs = ("constant", "varying", "remote"), (self, *others)
        parts: dict = {name: torch.cat([getattr(one, name) for one in outputs]) for name in names}
        return replace(self, **parts)

    def discrepancy(self, x: Tensor, centres: Tensor) -> Tensor:
        gap = torch.cdist(self.basis(x).z, self.basis(centres).z).amin(1, keepdim=True)
        return self.remote * (gap**2 / x.shape[-1]) ** 2

    def expansion(self, centres: Tensor, alpha: Tensor, offset: Tensor) -> "MechanicalMean":
        """It drops the terms that are off."""
        known, flat = self.basis(centres), self.varying.transpose(0, 1).flatten(1)
        on = flat.any(1) | (torch.arange(len(flat)) == 0)
        basis, flat = (
            replace(self.basis, inverse_lengthscale=self.basis.inverse_lengthscale[on]),
            flat[on],
        )
        variances, kept = flat.topk(int(flat.count_nonzero(1).max()))
        output, factor = kept // known.factors.shape[1], kept % known.factors.shape[1]
        weights = (variances[..., None] * alpha[output] * known.factors.T[factor]).mT.contiguous()
        outputs = torch.eye(len(offset), dtype=offset.dtype)[:, output.flatten()]
        slopes = self.constant * (alpha @ known.products)
        return MechanicalMean(basis, offset, slopes, known.z, weights, factor, outputs)


@dataclass
class MechanicalMean(Saveable, kind="MechanicalMean"):
    """offset + slopes φ(x) + outputs (m(x)[factors] · Σₙ rbf(x, centreₙ) weightₙ).

    Each of the c RBFs has t terms, each of which multiplies one factor and adds to one output.
    """

    basis: Basis
    offset: Tensor  # (o,)
    slopes: Tensor  # (o, k)
    centres: Tensor  # (n, i), standardised
    weights: Tensor  # (c, n, t)
    factors: Tensor  # (c, t), integers
    outputs: Tensor  # (o, c t), of 0 and 1

    def __call__(self, x: Tensor) -> Tensor:
        """(..., i) to (..., o)."""
        z, factors, products = self.basis(x)
        varying = torch.einsum(
            "...cn,cnt->...ct", self.basis.rbf_values(z, self.centres), self.weights
        )
        varying = (varying * factors[..., self.factors]).flatten(-2)
        return self.offset + products @ self.slopes.T + varying @ self.outputs.T


def tune_variances(
    first: Sequence[Tensor],
    gram: Callable[[Sequence[Tensor]], Tensor],
    statistics: Callable[[Tensor, Tensor], Sequence[tuple[Tensor, Tensor]]],
    y: Tensor,
    label_variance: Tensor,
    times: np.ndarray,
    ceiling: float,
) -> tuple[Sequence[Tensor], float, float]:
    """The v of a kernel `gram`(v) = Σ vᵢ Kᵢ, and the white and the sensor noise of steps `times`.

    With α = K⁻¹y, the evidence is stationary where αᵀKᵢα = tr(K⁻¹Kᵢ), and `statistics`(K⁻¹, α)
    gives both sides. Each sweep multiplies vᵢ by their ratio, up to `ceiling` times its `first`
    guess, so no gradient is needed. Reference: MacKay, "Bayesian Interpolation", 1992.
    """
    gaps, size = abs(times[:, None] - times), y.square().mean().clamp(min=1e-100)
    chain = torch.tensor(2.0 * (gaps == 0) - (gaps == 1))
    variances, white, sensor = first, 0.01 * size, 0.01 * size
    for _ in range(SWEEPS):
        noise = torch.diag(white + label_variance) + sensor * chain
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram(variances) + noise))
        alpha = inverse @ y
        ratios = [fit / (TERM_PRICE * trace) for fit, trace in statistics(inverse, alpha)]
        variances = [
            (variance * ratio.nan_to_num().clamp(0.1, 10)).clamp(FLOOR * guess, ceiling * guess)
            for variance, ratio, guess in zip(variances, ratios, first, strict=True)
        ]
        white = torch.maximum(white * (alpha @ alpha) / inverse.trace(), FLOOR * size)
        sensor = sensor * (alpha @ chain @ alpha / (inverse * chain).sum()).nan_to_num()
    return variances, white.item(), sensor.item()


def _gram(left: Terms, right: Terms, rbf: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """One output's kernel (p, n), given the radial basis functions (p, c, n) between the points."""
    gram = (left.products * a) @ right.products.T
    for shape, variances in zip(rbf.unbind(1), b, strict=True):
        if variances.any():
            gram.addcmul_(shape, (left.factors * variances) @ right.factors.T)
    return gram


def _in_runs(basis: Basis, x: Tensor) -> np.ndarray:
    """An order of the rows (n, i), in runs of which the first few cover them all."""
    runs = np.split(np.arange(len(x)), range(RUN, len(x), RUN))
    middles = basis(x[[run[len(run) // 2] for run in runs], :]).z.numpy()
    return np.concatenate([runs[i] for i in representative(middles, EVIDENCE_ROWS // RUN // 2)])
