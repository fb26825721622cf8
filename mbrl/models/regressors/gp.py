"""Gaussian-process regression, with a kernel and an inducing-point posterior for each output."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import NotReadyError, as_count
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.base import InputHints, Prior
from mbrl.models.expansion import Expansion
from mbrl.models.regressors.evidence import evidence_rows, maximise_evidence, smooth
from mbrl.models.regressors.kernels.adapter import GPyTorchKernel
from mbrl.models.regressors.kernels.base import Kernel
from mbrl.models.regressors.kernels.posterior import KernelFunctions, KernelPosterior
from mbrl.models.regressors.posterior import Posterior
from mbrl.models.regressors.semiparametric import tune_residuals
from mbrl.models.scaling import Scaling, training_pair
from mbrl.models.weights import Regression, each_times, solve

FOURIER_FEATURES = 64  # in a draw


@dataclass
class GaussianFit(Saveable, kind="GaussianFit"):
    """All that a fit produces: the posterior on standardised data, and the way there and back."""

    inputs: Scaling
    targets: Scaling
    posterior: Posterior | KernelPosterior


class GaussianProcess(Saveable, kind="GaussianProcess"):
    """An independent GP for each output. A fit depends on its data alone.

    Args:
        inducing: the most inducing points for an output. Up to this many rows the posterior is
            exact; past it, time grows linearly with the rows, and prediction not at all.
        kernel: a `MechanicalKernel`, or any gpytorch kernel, which is copied for each output and
            sees standardised data. The default is squared-exponential with automatic relevance
            determination, plus linear. Only that one is compiled and has exact moments.
        zero_mean: whether predictions fall back to 0 far from the data, and not to its mean.
    """

    def __init__(self, inducing: int = 300, *, kernel: Any = None, zero_mean: bool = False) -> None:
        self.kernel = (
            kernel if kernel is None or isinstance(kernel, Kernel) else GPyTorchKernel(kernel)
        )
        self.zero_mean = zero_mean
        self.inducing = as_count("inducing", inducing)
        self._hints: InputHints | None = None
        self._fit: GaussianFit | None = None
        self._mean: Callable[[Tensor], Tensor] | None = None

    def hint(self, hints: InputHints) -> None:
        self._hints = hints

    def fit(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Self:
        """Learn from inputs (n, i) and targets (n, o), whose extra variances may be given."""
        return self.condition(self.tune(x, y, label_variance), x, y, label_variance)

    def tune(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Sequence[Prior]:
        """The first half of `fit`: each output's most probable hyperparameters."""
        if self.kernel is not None:
            inputs, _, data = self._scale(x, y, label_variance)
            return self.kernel.tune(*data, inputs)
        inputs, _, outputs = self._standardise(x, y, label_variance)
        doubted = np.ones(x.shape[1], bool) if self._hints is None else self._hints.doubted
        doubted = np.pad(doubted, (0, len(inputs.signs)))
        some = evidence_rows(outputs[0][0], len(outputs))
        priors = []
        for i, (z, target, variance) in enumerate(outputs):
            report("Fitting the model", i / len(outputs))
            priors.append(maximise_evidence(z[some], target[some], variance[some], doubted))
        return priors

    @property
    def takes_linear_mean(self) -> bool:
        return self.kernel is None and not self.zero_mean

    def tune_residual(
        self, x: Tensor, y: Tensor, curved: np.ndarray, *, gentle: bool = False
    ) -> Sequence[Prior]:
        inputs, _, (x, y, _) = self._scale(x, y, None)
        return tune_residuals(inputs(x), y, curved, gentle=gentle)

    def condition(
        self,
        priors: Sequence[Any],
        x: Tensor,
        y: Tensor,
        label_variance: Tensor | None = None,
    ) -> Self:
        """The second half: the posterior under given hyperparameters."""
        if self.kernel is not None:
            inputs, targets, data = self._scale(x, y, label_variance)
            posterior = KernelPosterior.condition(priors, *data, inputs, self.inducing)
            unscaled = Scaling(torch.zeros_like(inputs.mean), torch.ones_like(inputs.sd))
            self._fit, self._mean = GaussianFit(unscaled, targets, posterior), None
            return self
        inputs, targets, outputs = self._standardise(x, y, label_variance)
        posteriors = [
            Posterior.condition(prior, *data, self.inducing)
            for prior, data in zip(priors, outputs, strict=True)
        ]
        self._fit, self._mean = (GaussianFit(inputs, targets, Posterior.stack(posteriors)), None)
        return self

    def smooth(
        self,
        priors: Sequence[Any],
        x: Tensor,
        y: Tensor,
        shortest: float,
        outputs: np.ndarray,
    ) -> Sequence[Prior] | None:
        if self.kernel is not None:
            return None
        marked = outputs & [
            bool(prior.inverse_lengthscale.max() > 1 / shortest) for prior in priors
        ]
        if not marked.any():
            return None
        data = self._standardise(x, y, None)[2]
        some = evidence_rows(data[0][0], len(data))
        return [
            smooth(prior, z[some], target[some], shortest) if rough else prior
            for prior, (z, target, _), rough in zip(priors, data, marked, strict=True)
        ]

    def regression(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Regression:
        fit, extra = self.fitted, 0 if label_variance is None else label_variance
        features, left_out = fit.posterior.features(fit.inputs(x))
        sd = (fit.posterior.noise + left_out + extra * fit.targets.gain**2).sqrt()
        features, targets = (features / sd[..., None]).transpose(0, 1), fit.targets(y) / sd
        root = fit.posterior.root
        if self.kernel is not None:  # its rows may share sensor noise; here they are independent
            root = solve(features.mT @ features, features[:, 0])[1]
        return Regression(features, targets.T, (sd * fit.targets.sd).T, root)

    def weights(self) -> Tensor:
        return self.fitted.posterior.mean

    def with_weights(self, weights: Tensor) -> Self:
        return self._with_posterior(replace(self.fitted.posterior, mean=weights))

    def features(self, x: Tensor) -> Tensor:
        fit = self.fitted
        return fit.posterior.features(fit.inputs(x))[0] * fit.targets.sd[:, None]

    def updated(self, x: Tensor, y: Tensor) -> Self:
        """The hyperparameters stay."""
        fit = self.fitted
        return self._with_posterior(
            fit.posterior.updated(fit.inputs(x), fit.targets(y), self.inducing)
        )

    def _with_posterior(self, posterior: Posterior | KernelPosterior) -> Self:
        gp = copy.copy(self)
        gp._fit, gp._mean = replace(self.fitted, posterior=posterior), None
        return gp

    def _standardise(
        self, x: Tensor, y: Tensor, label_variance: Tensor | None
    ) -> tuple[Scaling, Scaling, list[tuple[Tensor, Tensor, Tensor]]]:
        """The two scalings, and each output's inputs, targets and extra variances under them."""
        inputs, targets, (x, y, extra) = self._scale(x, y, label_variance)
        inputs = inputs if self._hints is None else inputs.adding(self._hints.signs)
        z = inputs(x)
        return inputs, targets, [(z, *pair) for pair in zip(y.T, extra.T, strict=True)]

    def _scale(
        self, x: Tensor, y: Tensor, label_variance: Tensor | None
    ) -> tuple[Scaling, Scaling, tuple[Tensor, Tensor, Tensor]]:
        """The two scalings, the inputs as given, and standardised targets and extra variances."""
        x, y = training_pair(x, y)
        inputs = Scaling.of(x, None if self._hints is None else self._hints.scale)
        targets = Scaling(0 * y[0], y.square().mean(0).sqrt()) if self.zero_mean else Scaling.of(y)
        extra = torch.zeros_like(y) + (0 if label_variance is None else label_variance)
        return inputs, targets, (x, targets(y), extra * targets.gain**2)

    @property
    def fitted(self) -> GaussianFit:
        if self._fit is None:
            raise NotReadyError("The GP hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return self.fitted.posterior.noise * self.fitted.targets.sd**2

    def predict(self, x: Tensor) -> Tensor:
        mean = self.expansion()
        return mean.to(x.device)(x) if isinstance(mean, Expansion) else mean(x.cpu()).to(x.device)

    def variance(self, x: Tensor) -> Tensor:
        fit = self.fitted
        return (fit.posterior.variance(fit.inputs(x.cpu())) * fit.targets.sd**2).to(x.device)

    def expansion(self) -> Callable[[Tensor], Tensor]:
        """The posterior mean. With the default kernel this is an `Expansion`, as draws are."""
        if self._mean is None:
            posterior = self.fitted.posterior
            if isinstance(posterior, KernelPosterior):
                self._mean = posterior.mean_function(self.fitted.targets)
            else:
                self._mean = self.expand(posterior.mean[None])
        return self._mean

    def draw(self, count: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """`count` functions from the posterior (after Wilson et al., ICML 2020).

        The weights carry all that the data has a say in. Random Fourier features add the prior's
        variation between and beyond the inducing points, where their error does no harm.
        """
        posterior = self.fitted.posterior
        outputs, inputs = len(posterior.noise), posterior.centres.shape[-1]

        def normal(*shape: int) -> Tensor:
            return torch.from_numpy(rng.standard_normal(shape))

        spread = each_times(posterior.root.mT, normal(count, *posterior.mean.shape))
        if isinstance(posterior, KernelPosterior):
            drawn = posterior.mean + spread, normal(count, outputs)
            return KernelFunctions(posterior, self.fitted.targets, *drawn)
        frequencies = normal(outputs, FOURIER_FEATURES, inputs)
        phases = torch.from_numpy(rng.uniform(0, 2 * np.pi, (outputs, FOURIER_FEATURES)))
        fourier_weights = (
            normal(count, outputs, FOURIER_FEATURES)
            * (2 * posterior.signal[:, None] / FOURIER_FEATURES).sqrt()
        )
        return self.expand(posterior.mean + spread, (frequencies, phases, fourier_weights))

    def expand(
        self, weights: Tensor, prior: tuple[Tensor, ...] | None = None
    ) -> Callable[[Tensor], Tensor]:
        """Functions in the data's units, from weights (p, o, i + b) and a draw from the prior."""
        fit = self.fitted
        inputs, targets, posterior = fit.inputs, fit.targets, fit.posterior
        if isinstance(posterior, KernelPosterior):
            return KernelFunctions(posterior, targets, weights)
        centres, whiten = posterior.centres, posterior.whiten
        frequencies, phases, fourier_weights = prior or (
            centres[:, :0],
            centres[:, :0, 0],
            weights[..., :0],
        )
        linear, white = weights.split([centres.shape[2], centres.shape[1]], dim=-1)
        # Take the prior's own values at the inducing points out, to leave only the weights' there.
        basis = torch.cos(centres @ frequencies.mT + phases[:, None])
        white = white - each_times(whiten @ basis, fourier_weights)
        rbf_weights = each_times(whiten.mT, white) * posterior.signal[:, None]
        sd = targets.sd[:, None]
        return Expansion(
            origin=inputs.mean,
            inverse_lengthscale=posterior.inverse_lengthscale * inputs.gain,
            centres=centres,
            frequencies=frequencies,
            phases=phases,
            offset=targets.mean,
            slopes=sd * linear * posterior.slope * inputs.gain,
            rbf_weights=sd * rbf_weights,
            fourier_weights=sd * fourier_weights,
            signs=inputs.signs,
        )

    def state(self) -> dict[str, Any]:
        return {
            "inducing": self.inducing,
            "kernel": self.kernel,
            "zero_mean": self.zero_mean,
            "fit": self._fit,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        gp = cls(state["inducing"], kernel=state["kernel"], zero_mean=state["zero_mean"])
        gp._fit = state["fit"]
        return gp
