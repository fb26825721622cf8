"""Gaussian-process regression: a squared-exponential kernel plus a linear one, for each output."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import NotReadyError, as_count
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.base import InputHints
from mbrl.models.coverage import representative
from mbrl.models.expansion import Expansion
from mbrl.models.regressors.evidence import Hyperparameters, maximise_evidence, smooth
from mbrl.models.regressors.posterior import Posterior
from mbrl.models.scaling import Scaling, training_pair
from mbrl.models.weights import Regression

WAVES = 64  # random Fourier features in a draw
EVIDENCE_ROWS = 300  # hyperparameters are fitted on at most this many rows


@dataclass
class GaussianFit(Saveable, kind="GaussianFit"):
    """All that a fit produces: the posterior on standardised data, and the way there and back."""

    inputs: Scaling
    targets: Scaling
    posterior: Posterior


class GaussianProcess(Saveable, kind="GaussianProcess"):
    """Independent GPs with automatic relevance determination. A fit depends on its data alone.

    Args:
        inducing: the most inducing points for an output. Up to this many rows the posterior is
            exact; past it, time grows linearly with the rows, and prediction not at all.
    """

    def __init__(self, inducing: int = 300) -> None:
        self.inducing = as_count("inducing", inducing)
        self._hints: InputHints | None = None
        self._fit: GaussianFit | None = None
        self._mean: Expansion | None = None

    def hint(self, hints: InputHints) -> None:
        self._hints = hints

    def fit(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Self:
        """Learn from inputs (n, i) and targets (n, o), whose extra variances may be given."""
        return self.condition(self.tune(x, y, label_variance), x, y, label_variance)

    def tune(
        self, x: Tensor, y: Tensor, label_variance: Tensor | None = None
    ) -> list[Hyperparameters]:
        """The first half of `fit`: each output's most probable hyperparameters."""
        inputs, _, outputs = self._standardise(x, y, label_variance)
        doubted = np.ones(x.shape[1], bool) if self._hints is None else self._hints.doubted
        doubted, some = np.pad(doubted, (0, len(inputs.signs))), evidence_rows(outputs[0][0])
        priors = []
        for i, (z, target, variance) in enumerate(outputs):
            report("Fitting the model", i / len(outputs))
            priors.append(maximise_evidence(z[some], target[some], variance[some], doubted))
        return priors

    def condition(
        self,
        priors: Sequence[Hyperparameters],
        x: Tensor,
        y: Tensor,
        label_variance: Tensor | None = None,
    ) -> Self:
        """The second half: the posterior under given hyperparameters."""
        inputs, targets, outputs = self._standardise(x, y, label_variance)
        posteriors = [
            Posterior.condition(prior, *data, self.inducing)
            for prior, data in zip(priors, outputs, strict=True)
        ]
        self._fit, self._mean = GaussianFit(inputs, targets, Posterior.stack(posteriors)), None
        return self

    def smooth(
        self,
        priors: Sequence[Hyperparameters],
        x: Tensor,
        y: Tensor,
        shortest: float,
        outputs: np.ndarray,
    ) -> list[Hyperparameters] | None:
        marked = outputs & [bool(prior.sharpness.max() > 1 / shortest) for prior in priors]
        if not marked.any():
            return None
        data = self._standardise(x, y, None)[2]
        some = evidence_rows(data[0][0])
        return [
            smooth(prior, z[some], target[some], shortest) if rough else prior
            for prior, (z, target, _), rough in zip(priors, data, marked, strict=True)
        ]

    def regression(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Regression:
        fit, extra = self.fitted, 0 if label_variance is None else label_variance
        features, left_out = fit.posterior.features(fit.inputs(x))
        sd = (fit.posterior.noise + left_out + extra * fit.targets.gain**2).sqrt()
        features, targets = (features / sd[..., None]).transpose(0, 1), fit.targets(y) / sd
        return Regression(features, targets.T, (sd * fit.targets.sd).T, fit.posterior.root)

    def updated(self, x: Tensor, y: Tensor) -> Self:
        """The hyperparameters stay."""
        fit, gp = self.fitted, copy.copy(self)
        posterior = fit.posterior.updated(fit.inputs(x), fit.targets(y), self.inducing)
        gp._fit, gp._mean = replace(fit, posterior=posterior), None
        return gp

    def _standardise(
        self, x: Tensor, y: Tensor, label_variance: Tensor | None
    ) -> tuple[Scaling, Scaling, list[tuple[Tensor, Tensor, Tensor]]]:
        """The two scalings, and each output's inputs, targets and extra variances under them."""
        x, y = training_pair(x, y)
        inputs = Scaling.of(x, None if self._hints is None else self._hints.scale)
        inputs = inputs if self._hints is None else inputs.adding(self._hints.signs)
        z, targets = inputs(x), Scaling.of(y)
        extra = torch.zeros_like(y) + (0 if label_variance is None else label_variance)
        pairs = zip(targets(y).T, (extra * targets.gain**2).T, strict=True)
        return inputs, targets, [(z, *pair) for pair in pairs]

    @property
    def fitted(self) -> GaussianFit:
        if self._fit is None:
            raise NotReadyError("The GP hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return self.fitted.posterior.noise * self.fitted.targets.sd**2

    def predict(self, x: Tensor) -> Tensor:
        return self.expansion().to(x.device)(x)

    def variance(self, x: Tensor) -> Tensor:
        fit = self.fitted
        return (fit.posterior.variance(fit.inputs(x.cpu())) * fit.targets.sd**2).to(x.device)

    def expansion(self) -> Expansion:
        """The posterior mean."""
        if self._mean is None:
            self._mean = self.expand(self.fitted.posterior.mean[None])
        return self._mean

    def draw(self, count: int, rng: np.random.Generator) -> Expansion:
        """`count` functions from the posterior (after Wilson et al., ICML 2020).

        The weights carry all that the data has a say in. Random Fourier features add the prior's
        variation between and beyond the inducing points, where their error does no harm.
        """
        posterior = self.fitted.posterior
        outputs, _, inputs = posterior.centres.shape

        def normal(*shape: int) -> Tensor:
            return torch.from_numpy(rng.standard_normal(shape))

        spread = torch.einsum("oab,poa->pob", posterior.root, normal(count, *posterior.mean.shape))
        frequencies = normal(outputs, WAVES, inputs)
        phases = torch.from_numpy(rng.uniform(0, 2 * np.pi, (outputs, WAVES)))
        waves = normal(count, outputs, WAVES) * (2 * posterior.signal[:, None] / WAVES).sqrt()
        return self.expand(posterior.mean + spread, (frequencies, phases, waves))

    def expand(self, weights: Tensor, prior: tuple[Tensor, ...] | None = None) -> Expansion:
        """Functions in the data's units, from weights (p, o, i + b) and a draw from the prior."""
        inputs, targets, posterior = self.fitted.inputs, self.fitted.targets, self.fitted.posterior
        centres, whiten = posterior.centres, posterior.whiten
        frequencies, phases, waves = prior or (centres[:, :0], centres[:, :0, 0], weights[..., :0])
        linear, white = weights.split([centres.shape[2], centres.shape[1]], dim=-1)
        # Take the prior's own values at the inducing points out, to leave only the weights' there.
        basis = torch.cos(centres @ frequencies.mT + phases[:, None])
        at_centres = torch.einsum("obw,pow->pob", basis, waves)
        white = white - torch.einsum("oab,pob->poa", whiten, at_centres)
        bumps = torch.einsum("oab,poa->pob", whiten, white) * posterior.signal[:, None]
        sd = targets.sd[:, None]
        return Expansion(
            origin=inputs.mean,
            sharpness=posterior.sharpness * inputs.gain,
            centres=centres,
            frequencies=frequencies,
            phases=phases,
            offset=targets.mean,
            slopes=sd * linear * posterior.slope * inputs.gain,
            bumps=sd * bumps,
            waves=sd * waves,
            signs=inputs.signs,
        )

    def state(self) -> dict[str, Any]:
        return {"inducing": self.inducing, "fit": self._fit}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        gp = cls(state["inducing"])
        gp._fit = state["fit"]
        return gp


def evidence_rows(z: Tensor) -> np.ndarray:
    """The rows of standardised inputs (n, i) that hyperparameters are fitted on."""
    spread_out = EVIDENCE_ROWS // 2 if len(z) > EVIDENCE_ROWS else 0
    return representative(z.numpy(), spread_out)[:EVIDENCE_ROWS]
