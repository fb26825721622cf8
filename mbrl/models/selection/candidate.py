"""A GP on some steps, and what can be asked of it without fitting it again.

In weight space a GP is a linear regression on fixed features. Holding rows out, or trying further
inputs, then costs a small linear solve.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.regressors.evidence import Hyperparameters, smooth
from mbrl.models.regressors.gp import GaussianProcess, evidence_rows
from mbrl.models.selection.pseudo_observations import Imagined
from mbrl.models.steps import Mean, Steps, through

FOLDS = 5  # blocks of consecutive steps; a step's neighbours would give it away
STARTS = 24  # rollouts in each block
SHAPE_NOISE = 0.01  # of the misfit: detail finer than this isn't worth a short lengthscale


@dataclass(frozen=True)
class Candidate:
    """A fitted GP with its data. It has learned `targets` (rows, o): what `mean` leaves over.

    It may have learned some `imagined` steps as well, which are never held out.
    """

    steps: Steps
    gp: GaussianProcess
    priors: Sequence[Hyperparameters]
    targets: Tensor
    mean: Mean | None
    imagined: Imagined | None = None

    @classmethod
    def fit(
        cls,
        steps: Steps,
        gp: GaussianProcess,
        mean: Mean | None,
        priors: Sequence[Hyperparameters] | None = None,
    ) -> Self:
        """A copy of `gp` on `steps`. Without `priors` it is tuned, which is the slow part."""
        gp = copy.copy(gp)
        gp.hint(steps.hints())
        targets = steps.remainder(mean)
        priors = priors or gp.tune(steps.inputs, targets)
        return cls(steps, gp.condition(priors, steps.inputs, targets), priors, targets, mean)

    @classmethod
    def guided(cls, steps: Steps, gp: GaussianProcess, imagined: Imagined) -> Self:
        """A copy of `gp` that follows the `imagined` steps wherever the real ones have no say."""
        gp, real = copy.copy(gp), torch.ones_like(steps.targets)
        gp.hint(replace(steps.hints(), signs=imagined.signs))
        x = torch.cat([steps.inputs, imagined.inputs])
        y = torch.cat([steps.targets, imagined.targets])
        guessed = torch.ones_like(imagined.targets)
        # The imagined steps are free of noise, and so show the lengthscales far better.
        priors = gp.tune(x, y, imagined.misfit * torch.cat([real, SHAPE_NOISE * guessed]))
        noise = imagined.misfit
        for _ in range(2):  # the noise is what the GP misses, which may be less
            shares = (noise / y.var(0, correction=0)).clamp(min=1e-6).tolist()
            priors = [replace(p, noise=share) for p, share in zip(priors, shares, strict=True)]
            gp.condition(priors, x, y, torch.cat([0 * real, imagined.variance(noise)]))
            noise = (steps.targets - gp.predict(steps.inputs)).square().mean(0)
        return cls(steps, gp, priors, steps.targets, None, imagined)

    def refit(self, steps: Steps, priors: Sequence[Hyperparameters] | None = None) -> Self:
        return self.fit(steps, self.gp, self.mean, priors)

    def smoother(self, shortest: float, outputs: np.ndarray) -> Self:
        """A refit in which the marked `outputs` (o,) have no lengthscale below `shortest`."""
        fit = self.gp.fitted
        some = evidence_rows(fit.inputs(self.steps.inputs))
        x, y = fit.inputs(self.steps.inputs[some]), fit.targets(self.targets[some])
        priors = [
            smooth(prior, x, target, shortest) if marked else prior
            for prior, target, marked in zip(self.priors, y.T, outputs, strict=True)
        ]
        return self.refit(self.steps, priors)

    @cached_property
    def _system(self) -> tuple[Tensor, ...]:
        """Features (o, rows, d) and targets (o, rows, 1), each over the noise's sd (o, rows, 1)."""
        return self._weighed(self.steps.inputs, self.targets)

    def _weighed(self, x: Tensor, y: Tensor, doubt: Tensor | float = 0.0) -> tuple[Tensor, ...]:
        fit = self.gp.fitted
        features, left_out = fit.posterior.features(fit.inputs(x))
        sd = (fit.posterior.noise + left_out + doubt * fit.targets.gain**2).sqrt().T[..., None]
        return features.transpose(0, 1) / sd, fit.targets(y).T[..., None] / sd, sd

    @cached_property
    def kept(self) -> Array:
        """(rows, o): the share of each step's error that the fit doesn't absorb."""
        leverage = (self._system[0] @ self.gp.fitted.posterior.root.mT).square().sum(-1)
        return (1 - leverage).clamp(min=1e-12).T.numpy()

    def residuals(self) -> tuple[Array, Array, Array]:
        """Each step's error (rows, o), that under the fit to all other steps, and its z-score."""
        kept, sd = self.kept, self._system[2]
        gain = (self.gp.fitted.targets.gain / sd[..., 0].T).numpy()
        errors = (self.targets - self.gp.predict(self.steps.inputs)).numpy()
        return errors, errors / kept, errors * gain / np.sqrt(kept)

    def scores(self, steps: Steps) -> Array:
        """The z-scores (rows, o) of other steps in the same layout."""
        errors = steps.remainder(self.mean) - self.gp.predict(steps.inputs)
        variance = self.gp.variance(steps.inputs) + self.gp.noise
        return (errors / variance.sqrt()).nan_to_num().numpy()

    def unexplained(self, columns: Array) -> Array:
        """Zᵀ C⁻¹ Z (o, c + 1, c + 1), where Z is `columns` (rows, c) beside an output's targets.

        C is the GP's covariance of the targets. So this is the Gram matrix of the regression that
        asks whether the columns explain anything that the GP can't.
        """
        features, targets, sd = self._system
        both = torch.cat([torch.tensor(columns) / sd, targets], dim=-1)
        explained = self.gp.fitted.posterior.root @ (features.mT @ both)
        return (both.mT @ both - explained.mT @ explained).numpy()

    @cached_property
    def _blocks(self) -> list[np.ndarray]:
        """Places in `steps.rows`. The cuts lie at the same steps whatever the memory."""
        block = _block(self.steps)[self.steps.rows]
        return [np.flatnonzero(block == k) for k in range(FOLDS)]

    @cached_property
    def _held_out(self) -> tuple[Tensor, Array]:
        """The weights (folds, o, d) without each block, and each step's z-score under those."""
        features, targets, _ = self._system
        grams = torch.stack([features[:, rows].mT @ features[:, rows] for rows in self._blocks])
        sums = torch.stack([features[:, rows].mT @ targets[:, rows] for rows in self._blocks])
        prior, pull = torch.eye(features.shape[-1], dtype=features.dtype), 0 * sums[0]
        if (guide := self.imagined) is not None:
            x, y, _ = self._weighed(guide.inputs, guide.targets, guide.variance(self.gp.noise))
            prior, pull = prior + x.mT @ x, x.mT @ y
        weights, scores = [], []
        for k, rows in enumerate(self._blocks):
            others = torch.arange(FOLDS) != k
            factor = torch.linalg.cholesky(prior + grams[others].sum(0))
            weights.append(torch.cholesky_solve(pull + sums[others].sum(0), factor))
            doubt = torch.linalg.solve_triangular(factor, features[:, rows].mT, upper=False)
            error = (targets[:, rows] - features[:, rows] @ weights[-1])[..., 0]
            scores.append(error / (1 + doubt.square().sum(1)).sqrt())
        return torch.stack(weights)[..., 0], torch.cat(scores, dim=1).T.numpy()

    @property
    def held_out_scores(self) -> Array:
        """(rows, o): each step's z-score under the fit to the other blocks."""
        return self._held_out[1]

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        """Open-loop errors (horizon, starts, folds, n) from the steps `starts` (starts, folds).

        Column k is predicted by the fit that never saw block k.
        """
        steps, learned = self.steps, self.gp.expand(self._held_out[0])
        advance = through(steps.memory, steps.kinematics, learned, self.mean)
        state, errors = torch.tensor(steps.states[starts]), []
        for rows in starts + np.arange(horizon)[:, None, None]:
            state = advance(state, torch.tensor(steps.actions[rows]))
            errors.append(state[..., : steps.after.shape[1]].numpy() - steps.after[rows])
        return np.array(errors)


def held_out_losses(candidates: Sequence[Candidate]) -> Array | None:
    """The log of each one's multi-step error in each block, (candidates, folds).

    It is averaged over states and horizons, so that their units and sizes don't matter. All start
    from the same steps. None, if the data is too short to hold runs of steps out.
    """
    steps = max((c.steps for c in candidates), key=lambda steps: steps.memory.depth)
    horizon, blocks = steps.horizon, _block(steps)
    first = steps.rows[steps.starts(horizon)]
    whole = first[blocks[first] == blocks[first + horizon - 1]]
    choices = [whole[blocks[whole] == k] for k in range(FOLDS)]
    used = np.array([len(choice) > 0 for choice in choices])
    if used.sum() < 3:
        return None
    filled = [choice if len(choice) else first for choice in choices]
    starts = np.transpose([f[np.arange(STARTS) * len(f) // STARTS] for f in filled])
    spread = steps.after[steps.rows].var(0)
    moving, losses = spread > 0, []
    for candidate in candidates:
        with np.errstate(all="ignore"):  # a rollout may diverge; it then counts as lost
            shares = np.fmin(candidate.rollout_errors(starts, horizon) ** 2 / spread, 9.0)
        losses.append(np.log(shares[..., moving].mean(1) + 1e-6).mean((0, 2)) / 2)
    return np.array(losses)[:, used]


def _block(steps: Steps) -> np.ndarray:
    """(N,): the block that each step is held out with."""
    count = np.cumsum(~steps.repeats)
    return (count - 1) * FOLDS // count[-1]
