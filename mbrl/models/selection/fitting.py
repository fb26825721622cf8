"""Fitting any regressor to a plant's steps, with model selection and held-out errors."""

import copy
import warnings
from dataclasses import dataclass
from typing import TypeGuard, cast

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import Bayesian, Refittable, Regressor, Semiparametric, Tunable, Uncertain
from mbrl.models.outliers import robust_sd
from mbrl.models.regressors.ensemble import Ensemble
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.selection.cross_validation import CrossValidated, blocks_of, hinted
from mbrl.models.selection.forms import Structure, choose_form
from mbrl.models.selection.networks import NetworkFit, challenge
from mbrl.models.selection.structure import choose_structure
from mbrl.models.steps import Mean, Transitions

CALIBRATION_ROWS = 100  # with fewer, a quantile of the held-out errors is mostly chance
FRESH_ROWS = 20  # the fewest that a refit is calibrated on
SURROGATE_INDUCING = 100


@dataclass(frozen=True)
class Selection:
    """A fitted regressor, the steps that it learned, and figures (o,) for each of its outputs.

    Attributes:
        noise: its variance; None if only the training errors show it.
        calibration: the factor on its variances that held-out steps call for.
        candidate: its fit for the held-out rule; the surrogate's, if there is one.
        surrogate: the GP that chose the steps, if the regressor isn't `Tunable`.
    """

    steps: Transitions
    regressor: Regressor
    noise: Array | None
    calibration: Array | float
    candidate: CrossValidated | NetworkFit
    surrogate: Regressor | None = None


def select(
    regressor: Regressor,
    steps: Transitions,
    mean: Mean | None,
    *,
    choose_memory: bool,
    former: Structure | None = None,
    last: Regressor | None = None,
    networks: bool = False,
) -> Selection:
    """Fit a copy of `regressor` to what `mean` leaves of `steps`.

    One that isn't `Tunable` is fitted twice: to all steps, and to most of them for calibration.
    The search starts from the `former` fit's structure, and leaves it only on clear evidence.
    If that fit's regressor, `last`, is `Refittable`, it goes on from its weights.
    With `networks`, an ensemble may take a GP's place, and then keeps it.
    """
    if former and former.form == "networks":
        return _networks(steps.remembering(*former[1:]), former, last)
    own, gp = _is_bayesian(regressor), GaussianProcess(SURROGATE_INDUCING)
    searcher = copy.deepcopy(regressor) if _is_bayesian(regressor) else gp
    if own and mean is None and isinstance(searcher, Semiparametric) and searcher.takes_linear_mean:
        best = choose_form(steps, searcher, choose_memory=choose_memory, former=former)
    else:
        kept = steps.remembering(*former[1:]) if former else steps
        plain = CrossValidated.fit(kept, searcher, mean)
        best = choose_structure(plain, choose_memory=choose_memory, surrogate=not own)
    if own and networks and mean is None and (won := challenge(best, steps, first=not former)):
        return _on_all_steps(won)
    if own:
        noise, calibration = best.regressor.noise.numpy(), np.ones(len(best.priors))
        if len(best.steps.rows) >= CALIBRATION_ROWS:
            calibration = _calibration(best.held_out_scores)
        return Selection(best.steps, best.regressor, noise, calibration, best)

    if last and _can_go_on(last, former, best.steps):
        return Selection(best.steps, *_refit(last, best.steps, mean), best, best.regressor)
    try:
        fitted = _fit(regressor, best.steps, mean)
    except (RuntimeError, ValueError) as error:  # a network's layers may have a fixed width
        if best.steps.inputs.shape[1] == steps.inputs.shape[1]:
            raise
        without = select(regressor, steps, mean, choose_memory=False)
        warnings.warn(
            f"The plant has a delay or hidden states, but the regressor failed on the "
            f"{best.steps.inputs.shape[1]} inputs that they need ({error}). It does without.",
            stacklevel=3,
        )
        return without
    trust = _calibrate(regressor, fitted, best.steps, mean)
    return Selection(best.steps, fitted, *trust, best, best.regressor)


def _networks(steps: Transitions, former: Structure, last: Regressor | None) -> Selection:
    """The ensemble that once won, refitted. It starts afresh if the targets are others now."""
    if not (last and _can_go_on(last, former, steps)):
        return _on_all_steps(NetworkFit.fit(steps))
    refit = _refit(last, steps, None)
    return Selection(steps, *refit, NetworkFit(steps, cast(Ensemble, refit[0])))


def _on_all_steps(held_out: NetworkFit) -> Selection:
    steps = held_out.steps
    ensemble = held_out.ensemble.refitted(steps.inputs, steps.targets)
    calibration = _calibration(held_out.held_out_scores)
    return Selection(steps, ensemble, ensemble.noise.numpy(), calibration, held_out)


def _can_go_on(last: Regressor, former: Structure | None, steps: Transitions) -> bool:
    """Whether it can be refitted, and `steps` have its inputs and targets."""
    same = former is not None and former[1:] == (steps.memory.changes, steps.memory.actions)
    if not (same and isinstance(last, Refittable)):
        return False
    return last.predict(steps.inputs[:1]).shape == steps.targets[:1].shape


def _refit(
    last: Regressor, steps: Transitions, mean: Mean | None
) -> tuple[Regressor, Array | None, Array | float]:
    """The regressor, its noise and its calibration, for which the newest steps are held out."""
    targets, fresh = steps.remainder(mean), max(len(steps.sent[-1]), FRESH_ROWS)
    fitted = cast(Regressor, cast(Refittable, last).refitted(steps.inputs, targets))
    return fitted, *_trust(fitted, last, steps.inputs[-fresh:], targets[-fresh:])


def _is_bayesian(regressor: Regressor) -> TypeGuard[Bayesian]:
    """Not if a subclass has a `fit` of its own, which `tune` and `condition` would go round."""
    defining = next((c for c in type(regressor).__mro__ if "fit" in vars(c)), object)
    return "condition" in vars(defining) and isinstance(regressor, Tunable)


def _fit(
    regressor: Regressor,
    steps: Transitions,
    mean: Mean | None,
    rows: np.ndarray | slice = slice(None),
) -> Regressor:
    regressor = hinted(copy.deepcopy(regressor), steps.hints())
    regressor.fit(steps.inputs[rows].clone(), steps.remainder(mean)[rows])
    return regressor


def _calibrate(
    unfitted: Regressor, fitted: Regressor, steps: Transitions, mean: Mean | None
) -> tuple[Array | None, Array | float]:
    """The noise and the calibration factor, from a fit without every fourth block of steps."""
    if len(steps.rows) < CALIBRATION_ROWS:
        return _noise(fitted), 1.0
    held = blocks_of(steps, 16)[steps.rows] % 4 == 2
    trial = _fit(unfitted, steps, mean, ~held)
    return _trust(fitted, trial, steps.inputs[held], steps.remainder(mean)[held])


@torch.no_grad()
def _trust(
    fitted: Regressor, trial: Regressor, x: Tensor, y: Tensor
) -> tuple[Array | None, Array | float]:
    """The noise and the calibration factor of `fitted`, from rows that a `trial` fit never saw."""
    errors = y - trial.predict(x)
    if not isinstance(trial, Uncertain):
        return robust_sd(errors.numpy()) ** 2, 1.0
    scores = errors / (trial.variance(x) + trial.noise).sqrt()
    return _noise(fitted), _calibration(scores.nan_to_num().numpy())


def _noise(fitted: Regressor) -> Array | None:
    return fitted.noise.numpy(force=True) if isinstance(fitted, Uncertain) else None


def _calibration(scores: Array) -> Array:
    """The factor (o,) on variances that puts 90% of z-scores (rows, o) in the 90% interval."""
    return robust_sd(scores).clip(min=1) ** 2
