"""A GP's hyperparameters for one output, by maximising the marginal likelihood, or evidence.

Inputs and targets are standardised here, so one set of weak priors serves every plant.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import InputError, NumericalError
from mbrl.core.progress import report
from mbrl.models.coverage import representative
from mbrl.optim.base import Bounds, TorchObjective
from mbrl.optim.lbfgs import LBFGS

with warnings.catch_warnings():  # gpytorch's own use of torch is nothing that a user can mend
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import gpytorch
    from gpytorch.constraints import Positive
    from linear_operator.utils.errors import NanError, NotPSDError

# Each hyperparameter's log-normal prior (median, sd of the log) and range (lowest, highest).
LENGTHSCALE = (3.0, 1.5, 0.05, 1e3)
SIGNAL = (1.0, 2.5, 1e-6, 1e3)
SLOPE = (0.1, 2.5, 1e-6, 1e3)
NOISE = (1e-2, 4.0, 1e-6, 2.0)

EVIDENCE_ROWS = 300  # hyperparameters are fitted on at most this many rows
INPUT_PRICE = 2.0  # [nats] the evidence that a doubted input must add to be kept
LINEAR = 1e-3  # an inverse lengthscale at which an input acts only through the linear term
LINEAR_VARIANCE = 10.0  # the prior variance of the weight of an input that is added untuned
LEAST_NOISE = 1e-7  # of a linear mean's targets' variance; any less would spoil its Cholesky factor
GENTLE = 0.1  # the signal of an RBF term that isn't tuned
COLLINEAR = 1e-12  # of the largest eigenvalue
WIDE = 4  # with more outputs, each gets fewer rows

SWEEPS = 20  # of the fixed point
TERM_PRICE = 2.0  # a variance grows only if its term explains this many times what chance would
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
    x: Tensor, y: Tensor, label_variance: Tensor, doubted: np.ndarray, linear: Tensor | None = None
) -> Hyperparameters:
    """The most probable hyperparameters for inputs (n, i) and targets (n,).

    `label_variance` (n,) adds to the learned noise. Inputs that are constant are dropped, and so
    are those among `doubted` (i,) that the data doesn't call for. A long lengthscale would not do
    instead: it still bends predictions far from the data. With `linear` (n, j), the linear term
    takes those inputs in place of `x`.
    """
    evidence = _Evidence(x, y, label_variance, linear)
    loss = evidence.optimise(iterations=60 if linear is None else 25)
    dropped = False
    for column in evidence.least_relevant_first():
        if doubted[column]:
            evidence.kept[column] = 0
            with torch.no_grad():
                without = evidence.loss().item()
            if without < loss + INPUT_PRICE:
                loss, dropped = without, True
            else:
                evidence.kept[column] = 1
    if dropped:
        evidence.optimise(iterations=15 if linear is None else 5)
    return evidence.hyperparameters()


def tune_residuals(
    x: Tensor, y: Tensor, curved: np.ndarray, *, gentle: bool
) -> list[Hyperparameters]:
    """For each target (n, o), a linear mean of inputs (n, i), and an RBF term on the `curved` (i,).

    That term is tuned on the residuals of least squares on all rows, whose slopes it may correct.
    If `gentle`, it is set and not tuned.
    """
    values, axes = torch.linalg.eigh(x.T @ x)
    kept = values > COLLINEAR * values[-1]
    basis = x @ (axes[:, kept] * values[kept].rsqrt())
    errors = y - basis @ (basis.T @ y)
    left = (errors.square().sum(0) / max(len(x) - basis.shape[1] - 1, 1)).clamp(min=LEAST_NOISE)
    flat = x.new_zeros(x.shape[1])
    priors: list[Hyperparameters] = []
    some = evidence_rows(x[:, curved], y.shape[1]) if curved.any() and not gentle else None
    for error, share in zip(errors.T, left.tolist(), strict=True):
        prior = Hyperparameters(flat, FLOOR * share, LINEAR_VARIANCE, share, linear_mean=True)
        if gentle:
            inverse_lengthscale = (flat + torch.tensor(curved)) / LENGTHSCALE[0]
            prior = replace(prior, inverse_lengthscale=inverse_lengthscale, signal=GENTLE)
        elif some is not None and share > LEAST_NOISE:
            report("Fitting what the linear model misses", len(priors) / len(left))
            target, linear = error[some] / share**0.5, basis[some] * (len(x) / kept.sum()) ** 0.5
            doubted = np.ones(curved.sum(), bool)
            own = maximise_evidence(x[some][:, curved], target, 0 * target, doubted, linear)
            prior = replace(
                prior,
                inverse_lengthscale=flat.masked_scatter(
                    torch.tensor(curved), own.inverse_lengthscale
                ),
                signal=own.signal * share,
                noise=max(own.noise * share, LEAST_NOISE),
            )
        priors.append(prior)
    return priors


def smooth(start: Hyperparameters, x: Tensor, y: Tensor, shortest: float) -> Hyperparameters:
    """The most probable hyperparameters near `start` with no lengthscale below `shortest`."""
    evidence = _Evidence(x, y, torch.zeros_like(y))
    evidence.kept = (start.inverse_lengthscale > 0).double()
    lengthscales = torch.where(
        start.inverse_lengthscale > 0, 1 / start.inverse_lengthscale, shortest
    )
    evidence.objective.set(np.log([*lengthscales, start.signal, start.slope, start.noise]))
    evidence.bounds[0][: x.shape[1]] = np.log(shortest)
    evidence.optimise(iterations=25)
    return evidence.hyperparameters()


def tune_kernel(
    kernel: gpytorch.kernels.Kernel, x: Tensor, y: Tensor, label_variance: Tensor
) -> float:
    """Tune a gpytorch `kernel` in place, under its own priors. Returns the noise's variance."""
    median, sd, lowest, highest = NOISE
    log_noise = y.new_tensor(np.log(median)).requires_grad_()

    def loss() -> Tensor:
        gram = kernel(x).to_dense() + torch.diag(label_variance + log_noise.exp())
        priors = (p.log_prob(value(m)).sum() for _, m, p, value, _ in kernel.named_priors())
        return _loss(gram, y) - sum(priors) + ((log_noise - np.log(median)) / sd) ** 2 / 2

    try:
        shape = kernel(x).to_dense().shape
    except (RuntimeError, IndexError) as error:
        raise InputError(f"The kernel doesn't take these {x.shape[1]} inputs: {error}") from error
    if shape != (len(x), len(x)):
        raise InputError("Give a kernel for one output, with no batch: each output gets a copy.")
    objective = TorchObjective(
        loss, [log_noise, *(p for p in kernel.parameters() if p.requires_grad)]
    )
    bounds = np.outer([-np.inf, np.inf], np.ones(len(objective.get())))
    bounds[:, 0] = np.log([lowest, highest])
    _minimise(objective, 60, (bounds[0], bounds[1]))
    return log_noise.exp().item()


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


def evidence_rows(z: Tensor, outputs: int = 1) -> np.ndarray:
    """The rows of standardised inputs (n, i) that hyperparameters are fitted on."""
    count = max(EVIDENCE_ROWS * WIDE**2 // max(outputs, WIDE) ** 2, EVIDENCE_ROWS // 3)
    return representative(z.numpy(), count // 2 if len(z) > count else 0)[:count]


def _loss(gram: Tensor, y: Tensor) -> Tensor:
    """The negative log marginal likelihood [nats] of targets (n,) with this covariance (n, n)."""
    try:
        marginal = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), gram)
        # By default gpytorch trades Cholesky for random estimates on large matrices.
        with gpytorch.settings.fast_computations(False, False, False):
            return -marginal.log_prob(y)
    except (NanError, NotPSDError, torch.linalg.LinAlgError):
        return gram.trace() * torch.inf


def _minimise(objective: TorchObjective, iterations: int, bounds: Bounds) -> None:
    if not objective.minimize(LBFGS(iterations, 1e-5), bounds).ok:
        raise NumericalError("The GP's likelihood isn't finite. Check the data for wild values.")


class _Evidence:
    def __init__(
        self, x: Tensor, y: Tensor, label_variance: Tensor, linear: Tensor | None = None
    ) -> None:
        self.x, self.y, self.label_variance, self.linear = x, y, label_variance, linear
        self.kept = (x != x[0]).any(0).double()
        log = Positive(transform=torch.exp, inv_transform=torch.log)
        kernels = gpytorch.kernels
        self.shape = kernels.RBFKernel(ard_num_dims=x.shape[1], lengthscale_constraint=log)
        self.rbf = kernels.ScaleKernel(self.shape, outputscale_constraint=log).double()
        self.plane = kernels.LinearKernel(variance_constraint=log).double()
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=log).double()
        logs = [
            self.shape.raw_lengthscale,
            self.rbf.raw_outputscale,
            self.plane.raw_variance,
            self.likelihood.raw_noise,
        ]
        self.objective = TorchObjective(self._posterior_loss, logs)
        table = np.array([*[LENGTHSCALE] * x.shape[1], SIGNAL, SLOPE, NOISE]).T
        median, sd = np.log(table[0]), table[1]
        self.bounds = np.log(table[2]), np.log(table[3])
        self.prior = gpytorch.priors.NormalPrior(torch.tensor(median), torch.tensor(sd))
        self.objective.set(median)

    def loss(self) -> Tensor:
        x = self.x * self.kept
        linear = x if self.linear is None else self.linear
        gram = self.rbf.forward(x, x) + self.plane.forward(linear, linear).to_dense()
        return _loss(gram + torch.diag(self.label_variance + self.likelihood.noise), self.y)

    def optimise(self, iterations: int) -> float:
        _minimise(self.objective, iterations, self.bounds)
        with torch.no_grad():
            return self.loss().item()

    def least_relevant_first(self) -> list[int]:
        return self.shape.lengthscale[0].argsort(descending=True, stable=True).tolist()

    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(
            self.kept / self.shape.lengthscale[0].detach(),
            self.rbf.outputscale.item(),
            self.plane.variance.item(),
            self.likelihood.noise.item(),
        )

    def _posterior_loss(self) -> Tensor:
        logs = torch.cat([parameter.flatten() for parameter in self.objective.parameters])
        return self.loss() - self.prior.log_prob(logs).sum()
