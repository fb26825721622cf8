"""A fit of a `Bayesian` regressor to some steps, and its errors on those that it didn't see."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, TypeVar

import numpy as np
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import Bayesian, Hintable, InputHints, Prior, Regressor
from mbrl.models.open_loop import open_loop
from mbrl.models.steps import Mean, Transitions, through
from mbrl.models.weights import Regression

FOLDS = 5  # blocks of consecutive steps; a step's neighbours would give it away
STARTS = 24  # rollouts in each block

AnyRegressor = TypeVar("AnyRegressor", bound=Regressor)


class Candidate(Protocol):
    """A fit that the held-out rule can judge."""

    @property
    def steps(self) -> Transitions: ...

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        """Open-loop errors (horizon, starts, folds, n) from the steps `starts` (starts, folds).

        Column k is predicted by the fit that never saw block k.
        """


@dataclass(frozen=True)
class CrossValidated:
    """A fitted regressor with its data. It has learned `targets` (rows, o): what `mean` leaves."""

    steps: Transitions
    regressor: Bayesian
    priors: Sequence[Prior]
    targets: Tensor
    mean: Mean | None

    @classmethod
    def fit(
        cls,
        steps: Transitions,
        regressor: Bayesian,
        mean: Mean | None,
        priors: Sequence[Prior] | None = None,
    ) -> Self:
        """A copy of `regressor` on `steps`. Without `priors` it is tuned: the slow part."""
        regressor, targets = hinted(regressor, steps.hints()), steps.remainder(mean)
        priors = priors or regressor.tune(steps.inputs, targets)
        return cls(steps, regressor.condition(priors, steps.inputs, targets), priors, targets, mean)

    def refit(self, steps: Transitions, priors: Sequence[Prior] | None = None) -> Self:
        return self.fit(steps, self.regressor, self.mean, priors)

    @property
    def noise_shares(self) -> Array:
        """(o,): the share of each target's variance that the fit takes for noise."""
        return np.array([prior.noise for prior in self.priors])

    @cached_property
    def regression(self) -> Regression:
        return self.regressor.regression(self.steps.inputs, self.targets)

    def residuals(self) -> tuple[Array, Array, Array]:
        """Each step's error (rows, o), that under the fit to all other steps, and its z-score."""
        errors = self.targets - self.regressor.predict(self.steps.inputs)
        left_out, scores = self.regression.leave_one_out(errors)
        return errors.numpy(), left_out.numpy(), scores.numpy()

    def scores(self, steps: Transitions) -> Array:
        """The z-scores (rows, o) of other steps in the same layout."""
        errors = steps.remainder(self.mean) - self.regressor.predict(steps.inputs)
        variance = self.regressor.variance(steps.inputs) + self.regressor.noise
        return (errors / variance.sqrt()).nan_to_num().numpy()

    @cached_property
    def _held_out(self) -> tuple[Tensor, Tensor]:
        block = blocks_of(self.steps)[self.steps.rows]
        return self.regression.leave_blocks_out([np.flatnonzero(block == k) for k in range(FOLDS)])

    @property
    def held_out_scores(self) -> Array:
        """(rows, o): each step's z-score under the fit to the other blocks."""
        return self._held_out[1].numpy()

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        steps, learned = self.steps, self.regressor.expand(self._held_out[0])
        advance = through(steps.memory, steps.kinematics, learned, self.mean)
        rows = starts + np.arange(horizon)[:, None, None]
        path = open_loop(advance, steps.states[starts], steps.actions[rows])
        return path[..., : steps.after.shape[1]] - steps.after[rows]


def hinted(regressor: AnyRegressor, hints: InputHints) -> AnyRegressor:
    """A shallow copy, which has the `hints` if it can use them."""
    regressor = copy.copy(regressor)
    if isinstance(regressor, Hintable):
        regressor.hint(hints)
    return regressor


def held_out_losses(candidates: Sequence[Candidate]) -> Array | None:
    """The log of each one's multi-step error in each block, (candidates, folds).

    It is averaged over states and horizons, so that their units and sizes don't matter. All start
    from the same steps. None, if the data is too short to hold runs of steps out.
    """
    steps = max((c.steps for c in candidates), key=lambda steps: steps.memory.depth)
    horizon, blocks = steps.horizon, blocks_of(steps)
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


def blocks_of(steps: Transitions, count: int = FOLDS) -> np.ndarray:
    """(N,): the block that each step is held out with. The cuts don't depend on the memory."""
    passed = np.cumsum(~steps.repeats)
    return (passed - 1) * count // passed[-1]


def log_error_ratio(other: Candidate, model: Candidate) -> float:
    """The log of `other`'s held-out error over `model`'s. Infinite, if the data can't tell."""
    losses = held_out_losses([model, other])
    return np.inf if losses is None else float((losses[1] - losses[0]).mean())
