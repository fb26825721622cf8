"""A GP's hyperparameters for one output, by maximising the marginal likelihood, or evidence.

Inputs and targets are standardised here, so one set of weak priors serves every plant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from mbrl.core.errors import Array, NumericalError
from mbrl.models.coverage import representative
from mbrl.optim.base import Bounds, Differentiable, Result
from mbrl.optim.lbfgs import LBFGS

# Each hyperparameter's log-normal prior (median, sd of the log) and range (lowest, highest).
LENGTHSCALE = (3.0, 1.5, 0.05, 1e3)
SIGNAL = (1.0, 2.5, 1e-6, 1e3)
SLOPE = (0.1, 2.5, 1e-6, 1e3)
NOISE = (1e-2, 4.0, 1e-6, 2.0)

EVIDENCE_ROWS = 300  # hyperparameters are fitted on at most this many rows
INPUT_PRICE = 2.0  # [nats] the evidence that a doubted input must add to be kept
LINEAR = 1e-3  # an inverse lengthscale at which an input acts only through the linear term
LINEAR_VARIANCE = 10.0  # the prior variance of the weight of an input that is added untuned
UNDERFLOW = -100.0  # the lowest exponent: products of less would be denormal numbers, and slow
ROWS_AN_INPUT = 3  # the fewest that a slope or a lengthscale is fitted on
WIDE = 4  # with more outputs, each gets fewer rows

FLOOR = 1e-6  # of a variance, as a share of its first guess; and of the noise, of the targets'


@dataclass(frozen=True)
class Hyperparameters:
    """k(x, x′) = signal exp(−½ |(x − x′) / lengthscale|²) + slope Σ xᵢ x′ᵢ, and the noise.

    Where `inverse_lengthscale` (i,) is 0, the input is in neither term; but with a `linear_mean`,
    every input is in the linear one.
    """

    inverse_lengthscale: Tensor
    signal: float
    slope: float
    noise: float
    linear_mean: bool = False

    def with_noise(self, noise: float) -> Self:
        return replace(self, noise=noise)

    def with_inputs(self, sources: np.ndarray) -> Self:
        new = 0 if self.linear_mean else LINEAR
        return replace(
            self,
            inverse_lengthscale=torch.tensor(np.append(self.inverse_lengthscale, new)[sources]),
            slope=max(self.slope, LINEAR_VARIANCE),
        )


def maximise_evidence(
    x: Tensor,
    y: Tensor,
    label_variance: Tensor,
    doubted: np.ndarray,
    linear: Tensor | None = None,
    starts: Sequence[float] = LENGTHSCALE[:1],
) -> Hyperparameters:
    """The most probable hyperparameters for inputs (n, i) and targets (n,).

    `label_variance` (n,) adds to the learned noise. Inputs that are constant are dropped, and so
    are those among `doubted` (i,) that the data doesn't call for. A long lengthscale would not do
    instead: it still bends predictions far from the data. With `linear` (n, j), the linear term
    takes those inputs in place of `x`. The search begins at each lengthscale in `starts`.
    """
    evidence = Evidence(x, y, label_variance, linear)
    points = [np.append(np.full(x.shape[1], np.log(start)), evidence.logs[-3:]) for start in starts]
    loss = evidence.optimise(60 if linear is None else 25, points)
    dropped = bool((doubted & (evidence.kept == 0)).any())
    for column in evidence.least_relevant_first():
        if doubted[column] and evidence.kept[column]:
            evidence.kept[column] = 0
            if (without := evidence.loss()) < loss + INPUT_PRICE:
                loss, dropped = without, True
            else:
                evidence.kept[column] = 1
    if dropped:
        evidence.optimise(15 if linear is None else 5)
    return evidence.hyperparameters()


def smooth(start: Hyperparameters, x: Tensor, y: Tensor, shortest: float) -> Hyperparameters:
    """The most probable hyperparameters near `start` with no lengthscale below `shortest`."""
    evidence, inverse = Evidence(x, y, torch.zeros_like(y)), start.inverse_lengthscale.numpy()
    evidence.kept = 1.0 * (inverse > 0)
    lengthscales = 1 / np.where(inverse > 0, inverse, 1 / shortest)
    evidence.logs = np.log([*lengthscales, start.signal, start.slope, start.noise])
    evidence.bounds[0][: x.shape[1]] = np.log(shortest)
    evidence.optimise(iterations=25)
    return evidence.hyperparameters()


def evidence_rows(z: Tensor, outputs: int = 1) -> np.ndarray:
    """The rows of standardised inputs (n, i) that hyperparameters are fitted on."""
    count = _row_budget(outputs)
    return representative(z.numpy(), count // 2 if len(z) > count else 0)[:count]


def is_crowded(inputs: int, outputs: int) -> bool:
    """Whether those rows are too few to tune a lengthscale for each of so many inputs."""
    return ROWS_AN_INPUT * inputs > _row_budget(outputs)


def _row_budget(outputs: int) -> int:
    return max(EVIDENCE_ROWS * WIDE**2 // max(outputs, WIDE) ** 2, EVIDENCE_ROWS // 3)


def most_probable(loss: Differentiable, start: Array, iterations: int, bounds: Bounds) -> Result:
    """The hyperparameters that minimise their negative log posterior `loss`."""
    if not (result := LBFGS(iterations, 1e-5).minimize(loss, start, bounds)).ok:
        raise NumericalError("The GP's likelihood isn't finite. Check the data for wild values.")
    return result


class Evidence:
    """The marginal likelihood of targets y (n,) under the default kernel.

        loss = ½ yᵀα + ½ log |2π K|,   ∂loss = ½ tr((K⁻¹ − ααᵀ) ∂K),   α = K⁻¹ y

    This gradient costs a fifth of autograd's. Its products use SciPy's BLAS, since NumPy's has
    threads of its own, which would fight LAPACK's.
    Reference: Rasmussen and Williams, "Gaussian Processes for Machine Learning", 5.4.1.

    Attributes:
        logs: (i + 3,) of the lengthscales, the signal, the slope and the noise.
        kept: (i,) 1 for the inputs that the kernel sees, and 0 for the others.
    """

    def __init__(
        self, x: Tensor, y: Tensor, label_variance: Tensor, linear: Tensor | None = None
    ) -> None:
        self.x, self.y, self.label_variance = (t.numpy(force=True) for t in (x, y, label_variance))
        self._linear_gram = None if linear is None else _gram(linear.numpy())
        self.kept = 1.0 * (self.x != self.x[0]).any(0)
        table = np.array([*[LENGTHSCALE] * x.shape[1], SIGNAL, SLOPE, NOISE]).T
        self.logs = self._median = np.log(table[0])
        self._sd, self.bounds = table[1], (np.log(table[2]), np.log(table[3]))

    def loss(self) -> float:
        """The negative log marginal likelihood [nats]."""
        return self._factorise(*self._terms(self.logs)[1:])[0]

    def posterior_loss(self, logs: Array) -> tuple[float, Array]:
        """The negative log posterior [nats] at these `logs`, and its gradient."""
        z, rbf, plane, noise = self._terms(logs)
        loss, lower, alpha = self._factorise(rbf, plane, noise)
        if not np.isfinite(loss):
            return np.inf, 0 * logs
        # The lower triangle of K⁻¹ − ααᵀ with half its diagonal, whose sums are half the traces.
        half = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
        half = blas.dsyr(-1, alpha, lower=True, a=half, overwrite_a=True)
        half[np.diag_indices_from(half)] /= 2
        rbf *= half
        sums = rbf.sum(0) + rbf.sum(1)
        on_lengths = (z * (sums[:, None] * z - blas.dgemm(2, rbf, z))).sum(0)
        on_variances = sums.sum() / 2, np.einsum("ab,ab", half, plane), noise * half.trace()
        scores = (logs - self._median) / self._sd
        loss += (scores**2 / 2 + np.log(self._sd * (2 * np.pi) ** 0.5)).sum()
        return loss, np.append(on_lengths, on_variances) + scores / self._sd

    def optimise(self, iterations: int, starts: Sequence[Array] = ()) -> float:
        """From the present `logs`, or from each of these. Returns the new `loss`."""
        found = (
            most_probable(self.posterior_loss, start, iterations, self.bounds)
            for start in starts or [self.logs]
        )
        self.logs = min(found, key=lambda result: result.value).x
        return self.loss()

    def least_relevant_first(self) -> list[int]:
        return np.argsort(-self.logs[:-3], kind="stable").tolist()

    def hyperparameters(self) -> Hyperparameters:
        values = np.exp(self.logs)
        return Hyperparameters(torch.tensor(self.kept / values[:-3]), *values[-3:].tolist())

    def _terms(self, logs: Array) -> tuple[Array, Array, Array, float]:
        """The inputs in lengthscales, the RBF and linear terms of K, and the noise."""
        x, (_, slope, noise) = self.x * self.kept, np.exp(logs[-3:])
        z = x * np.exp(-logs[:-3])
        rbf, offsets = _gram(z), (logs[-3] - np.square(z).sum(1)) / 2
        rbf += offsets
        rbf += offsets[:, None]
        plane = slope * (_gram(x) if self._linear_gram is None else self._linear_gram)
        return z, np.exp(np.maximum(rbf, UNDERFLOW, out=rbf), out=rbf), plane, noise

    def _factorise(self, rbf: Array, plane: Array, noise: float) -> tuple[float, Array, Array]:
        """The loss, K's Cholesky factor and α."""
        gram = rbf + plane
        gram[np.diag_indices_from(gram)] += noise + self.label_variance
        lower, failed = lapack.dpotrf(gram, lower=True, overwrite_a=True)
        if failed:
            return np.inf, lower, self.y
        alpha = lapack.dpotrs(lower, self.y, lower=True)[0]
        return (
            self.y @ alpha / 2 + np.log(lower.diagonal() * (2 * np.pi) ** 0.5).sum(),
            lower,
            alpha,
        )


def _gram(rows: Array) -> Array:
    return blas.dgemm(1, rows, rows, trans_b=True)
