"""A fit of a `Bayesian` regressor to some steps, and its errors on those that it didn't see."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Protocol, Self, TypeVar, cast

import numpy as np
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import Bayesian, Hintable, InputHints, Prior, Regressor, Semiparametric
from mbrl.models.open_loop import Advance, open_loop
from mbrl.models.steps import Mean, Transitions, through
from mbrl.models.weights import Regression

FOLDS = 5  # blocks of consecutive steps; a step's neighbours would give it away
STARTS = 24  # rollouts in each block

Form = Literal["regressor", "linear", "linear + GP", "networks"]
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
    """A fitted regressor with its data. It has learned `targets` (rows, o): what `mean` leaves.

    `fold_weights` (folds, o, d) are its weights without each block, if not those of a one-step fit.
    """

    steps: Transitions
    regressor: Bayesian
    priors: Sequence[Prior]
    targets: Tensor
    mean: Mean | None
    form: Form = "regressor"
    fold_weights: Tensor | None = None

    @classmethod
    def fit(
        cls,
        steps: Transitions,
        regressor: Bayesian,
        mean: Mean | None,
        priors: Sequence[Prior] | None = None,
        form: Form = "regressor",
    ) -> Self:
        """A copy of `regressor` on `steps`. Without `priors` it is tuned: the slow part."""
        regressor = hinted(regressor, steps.hints(linear=form != "regressor"))
        targets = steps.remainder(mean)
        if priors is None and form != "regressor":
            curved = steps.curved & (form != "linear")
            priors = cast(Semiparametric, regressor).tune_residual(steps.inputs, targets, curved)
        priors = priors or regressor.tune(steps.inputs, targets)
        regressor = regressor.condition(priors, steps.inputs, targets)
        return cls(steps, regressor, priors, targets, mean, form)

    def refit(self, steps: Transitions, priors: Sequence[Prior] | None = None) -> Self:
        return self.fit(steps, self.regressor, self.mean, priors, self.form)

    def with_memory(self, steps: Transitions) -> Self:
        """A quick refit to `steps` with another memory, in which no kernel is tuned."""
        if self.form == "linear":
            return self.refit(steps)
        sources = steps.sources(self.steps)
        return self.refit(steps, [prior.with_inputs(sources) for prior in self.priors])

    def with_gentle_gp(self, steps: Transitions) -> Self:
        """A linear mean of `steps`, with a GP that has long lengthscales."""
        gp = cast(Semiparametric, hinted(self.regressor, steps.hints(linear=True)))
        priors = gp.tune_residual(
            steps.inputs, steps.remainder(self.mean), steps.curved, gentle=True
        )
        return self.fit(steps, self.regressor, self.mean, priors, "linear + GP")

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
    def _blocks(self) -> list[np.ndarray]:
        return rows_of(blocks_of(self.steps)[self.steps.rows])

    @cached_property
    def _held_out_weights(self) -> Tensor:
        if self.fold_weights is not None:
            return self.fold_weights
        return self.regression.weights_without(self._blocks)

    @property
    def held_out_scores(self) -> Array:
        """(rows, o): each step's z-score under the fit to the other blocks."""
        if self.fold_weights is None:
            return self.regression.scores_without(self._blocks).numpy()
        weights = self.fold_weights[blocks_of(self.steps)[self.steps.rows]].transpose(0, 1)
        return (self.regression.targets - (self.regression.features * weights).sum(-1)).T.numpy()

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        steps, learned = self.steps, self.regressor.expand(self._held_out_weights)
        advance = through(steps.memory, steps.kinematics, learned, self.mean)
        # A user's equations would be traced anew for each candidate, which costs more than torch.
        return rollout_errors(steps, advance.__call__ if self.mean else advance, starts, horizon)


def rollout_errors(steps: Transitions, advance: Advance, starts: np.ndarray, horizon: int) -> Array:
    """As `Candidate.rollout_errors`, for a step that has a function for each fold."""
    rows = starts + np.arange(horizon)[:, None, None]
    known = steps.actions[rows], steps.context_changes(rows)
    path = open_loop(advance, steps.states[starts], *known)
    return path[..., : steps.after.shape[1]] - steps.after[rows]


def hinted(regressor: AnyRegressor, hints: InputHints) -> AnyRegressor:
    """A shallow copy, which has the `hints` if it can use them."""
    regressor = copy.copy(regressor)
    if isinstance(regressor, Hintable):
        regressor.hint(hints)
    return regressor


def held_out_losses(
    candidates: Sequence[Candidate], reach: int = 1, *, with_suspects: bool = False
) -> Array | None:
    """The log of each one's multi-step error in each block, (candidates, folds).

    It is averaged over states and horizons, so that their units and sizes don't matter. All start
    from the same steps. None, if nothing moves, or the data is too short to hold runs out.
    The runs last up to `reach` times the steps' horizon. They avoid the steps that any of the
    candidates left out, or `with_suspects` only those that all did.
    """
    steps = max((c.steps for c in candidates), key=lambda steps: steps.memory.depth)
    outliers = (np.all if with_suspects else np.any)([c.steps.outliers for c in candidates], axis=0)
    if (outliers != steps.outliers).any():
        steps = replace(steps, outliers=outliers)
    horizon, blocks = long_horizon(steps, reach), blocks_of(steps)
    first = steps.rows[steps.starts(horizon)]
    whole = first[blocks[first] == blocks[first + horizon - 1]]
    choices = [whole[blocks[whole] == k] for k in range(FOLDS)]
    used = np.array([len(choice) > 0 for choice in choices])
    spread = steps.after[steps.rows].var(0) * (steps.rms_change > 0)
    if used.sum() < 3 or not spread.any():
        return None
    filled = [choice if len(choice) else first for choice in choices]
    starts = np.transpose([f[np.arange(STARTS) * len(f) // STARTS] for f in filled])
    moving, losses = spread > 0, []
    for candidate in candidates:
        with np.errstate(all="ignore"):  # a rollout may diverge; it then counts as lost
            shares = np.fmin(candidate.rollout_errors(starts, horizon) ** 2 / spread, 9.0)
        losses.append(np.log(shares[..., moving].mean(1) + 1e-6).mean((0, 2)) / 2)
    return np.array(losses)[:, used]


def long_horizon(steps: Transitions, reach: int) -> int:
    """Up to `reach` times the steps' horizon, as far as their runs and blocks have room."""
    lengths = np.array([len(run) for run in steps.runs(steps.rows)])
    room = min(lengths @ lengths // lengths.sum(), len(steps.rows) // FOLDS) // 2
    return int(max(min(reach * steps.horizon, room), steps.horizon))


def blocks_of(steps: Transitions, count: int = FOLDS) -> np.ndarray:
    """(N,): the block that each step is held out with. The cuts don't depend on the memory."""
    passed = np.cumsum(~steps.repeats)
    return (passed - 1) * count // passed[-1]


def rows_of(blocks: np.ndarray) -> list[np.ndarray]:
    """The rows in each block, given the block of each row."""
    return [np.flatnonzero(blocks == k) for k in range(FOLDS)]


def log_error_ratio(other: Candidate, model: Candidate) -> float:
    """The log of `other`'s held-out error over `model`'s. Infinite, if the data can't tell."""
    losses = held_out_losses([model, other])
    return np.inf if losses is None else float((losses[1] - losses[0]).mean())
