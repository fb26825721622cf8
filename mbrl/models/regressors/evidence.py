"""A GP's hyperparameters for one output, by maximising the marginal likelihood in gpytorch.

Inputs and targets are standardised here, so one set of weak priors serves every plant.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import NumericalError
from mbrl.optim.base import TorchObjective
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

INPUT_PRICE = 2.0  # [nats] the evidence that a doubted input must add to be kept
LINEAR = 1e-3  # an inverse lengthscale at which an input acts only through the linear term


@dataclass(frozen=True)
class Hyperparameters:
    """k(x, x′) = signal exp(−½ |(x − x′) · sharpness|²) + slope Σ xᵢ x′ᵢ, and the noise.

    `sharpness` (i,) is 1 / lengthscale. Where it is 0, the input is in neither term.
    """

    sharpness: Tensor
    signal: float
    slope: float
    noise: float

    def with_noise(self, noise: float) -> Self:
        return replace(self, noise=noise)

    def with_linear_inputs(self, places: Sequence[int]) -> Self:
        sharpness = torch.tensor(np.insert(self.sharpness.numpy(), places, LINEAR))
        return replace(self, sharpness=sharpness, slope=max(self.slope, 10.0))

    def with_all_inputs(self) -> Self:
        return replace(self, sharpness=self.sharpness.clamp(min=LINEAR))


def maximise_evidence(
    x: Tensor, y: Tensor, label_variance: Tensor, doubted: np.ndarray
) -> Hyperparameters:
    """The most probable hyperparameters for inputs (n, i) and targets (n,).

    `label_variance` (n,) adds to the learned noise. Inputs that are constant are dropped, and so
    are those among `doubted` (i,) that the data doesn't call for. A long lengthscale would not do
    instead: it still bends predictions far from the data.
    """
    evidence = _Evidence(x, y, label_variance)
    loss = evidence.optimise(iterations=60)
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
        evidence.optimise(iterations=15)
    return evidence.hyperparameters()


def smooth(start: Hyperparameters, x: Tensor, y: Tensor, shortest: float) -> Hyperparameters:
    """The most probable hyperparameters near `start` with no lengthscale below `shortest`."""
    evidence = _Evidence(x, y, torch.zeros_like(y))
    evidence.kept = (start.sharpness > 0).double()
    lengthscales = torch.where(start.sharpness > 0, 1 / start.sharpness, shortest)
    evidence.objective.set(np.log([*lengthscales, start.signal, start.slope, start.noise]))
    evidence.bounds[0][: x.shape[1]] = np.log(shortest)
    evidence.optimise(iterations=25)
    return evidence.hyperparameters()


class _Evidence:
    def __init__(self, x: Tensor, y: Tensor, label_variance: Tensor) -> None:
        self.x, self.y, self.label_variance = x, y, label_variance
        self.kept = (x != x[0]).any(0).double()
        log = Positive(transform=torch.exp, inv_transform=torch.log)
        kernels = gpytorch.kernels
        self.shape = kernels.RBFKernel(ard_num_dims=x.shape[1], lengthscale_constraint=log)
        self.bumps = kernels.ScaleKernel(self.shape, outputscale_constraint=log).double()
        self.plane = kernels.LinearKernel(variance_constraint=log).double()
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=log).double()
        logs = [
            self.shape.raw_lengthscale,
            self.bumps.raw_outputscale,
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
        """The negative log marginal likelihood [nats]."""
        x = self.x * self.kept
        gram = self.bumps.forward(x, x) + self.plane.forward(x, x).to_dense()
        gram = gram + torch.diag(self.label_variance + self.likelihood.noise)
        marginal = gpytorch.distributions.MultivariateNormal(torch.zeros_like(self.y), gram)
        try:
            # By default gpytorch trades Cholesky for random estimates on large matrices.
            with gpytorch.settings.fast_computations(False, False, False):
                return -marginal.log_prob(self.y)
        except (NanError, NotPSDError):
            return self.likelihood.noise.sum() * torch.inf

    def optimise(self, iterations: int) -> float:
        result = self.objective.minimize(LBFGS(iterations, 1e-5), self.bounds)
        if not result.ok:
            raise NumericalError(
                "The GP's likelihood isn't finite. Check the data for wild values."
            )
        with torch.no_grad():
            return self.loss().item()

    def least_relevant_first(self) -> list[int]:
        return self.shape.lengthscale[0].argsort(descending=True, stable=True).tolist()

    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(
            self.kept / self.shape.lengthscale[0].detach(),
            self.bumps.outputscale.item(),
            self.plane.variance.item(),
            self.likelihood.noise.item(),
        )

    def _posterior_loss(self) -> Tensor:
        logs = torch.cat([parameter.flatten() for parameter in self.objective.parameters])
        return self.loss() - self.prior.log_prob(logs).sum()
