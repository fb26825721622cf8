"""Model selection: what a real plant asks for beyond a fit. A memory, fewer outliers, less freedom.

The plain fit comes first. Each addition is screened by cheap linear algebra on that fit, and only
one that passes costs another. So a plant that needs none of them pays almost nothing.
"""

from dataclasses import replace

import numpy as np

from mbrl.core.progress import report
from mbrl.models.base import Smoothable
from mbrl.models.outliers import CONFIRMED, RARE, find_suspects
from mbrl.models.selection.cross_validation import CrossValidated, log_error_ratio
from mbrl.models.selection.lags import with_more_memory

ROUNDS = 3
ROUGH = 0.01  # the share of unexplained variance at which the likelihood may chase model error
ENOUGH_ROWS = 200  # to tell one complexity from another
SHORTEST_LENGTHSCALES = (2.0, 4.0, 8.0)  # in the inputs' scales
OPTIMISM = np.log(1.1)  # of the free fit's held-out error: its hyperparameters saw those rows


def choose_structure(
    plain: CrossValidated, *, choose_memory: bool, surrogate: bool = False
) -> CrossValidated:
    """The best model that can be reached from the `plain` fit.

    A `surrogate` only chooses the memory and the outliers, for another regressor to learn from.
    """

    def remembering(model: CrossValidated) -> CrossValidated:
        for _ in range(ROUNDS if choose_memory else 0):
            if (longer := with_more_memory(model)) is None:
                break
            model = longer
        return model

    # The steps that an unknown delay spoils look like outliers, and outliers can hide a delay.
    model = remembering(plain)
    if (cleaner := without_outliers(model)) is not None:
        model = remembering(cleaner)
    return model if surrogate else smoothed(model)


def without_outliers(model: CrossValidated) -> CrossValidated | None:
    """A refit without the few steps that all the others contradict."""
    trimmed = model
    for _ in range(ROUNDS):  # outliers bend the fit, and so hide each other
        learned = trimmed.steps.kinematics.learned
        errors, left_out, scores = trimmed.residuals()
        suspects = find_suspects(errors, left_out, scores, trimmed.steps.rms_change[learned])
        if not suspects.any() or len(trimmed.steps.rows) < (1 - RARE) * len(model.steps.rows):
            break
        report("Looking for outliers")
        steps, squares = trimmed.steps, np.square(left_out)
        if (squares[suspects].sum(0) > squares[~suspects].sum(0)).any():
            trimmed = trimmed.refit(steps.without(suspects))
        else:  # so small a part of the error can't have misled the tuning
            trimmed = trimmed.refit(steps.without(suspects, steps.kinematics), trimmed.priors)
    if trimmed is model:
        return None
    cleaner = with_confirmed_outliers(trimmed, model.steps.outliers)
    return cleaner if (cleaner.steps.outliers != model.steps.outliers).any() else None


def with_confirmed_outliers(trimmed: CrossValidated, known: np.ndarray) -> CrossValidated:
    """A fit judges the suspects that it never saw, and takes back those that it can explain.

    The steps that `known` (N,) marks stay out.
    """
    steps = replace(trimmed.steps, outliers=known)
    confirmed = (abs(trimmed.scores(steps)) > CONFIRMED).any(1) & trimmed.steps.outliers[steps.rows]
    return trimmed.refit(steps.without(confirmed, steps.kinematics), trimmed.priors)


def smoothed(model: CrossValidated) -> CrossValidated:
    """The fit with the lowest held-out multi-step error, among ever smoother ones.

    What a real plant does beyond its states is not independent noise, so the marginal likelihood
    follows it with short lengthscales that hold nowhere else. One-step errors don't show this.
    """
    regressor, steps, rough = model.regressor, model.steps, model.noise_shares > ROUGH
    if not isinstance(regressor, Smoothable) or len(steps.rows) < ENOUGH_ROWS:
        return model
    best, optimism = model, OPTIMISM
    for shortest in SHORTEST_LENGTHSCALES:
        report("Choosing the model's complexity")
        priors = regressor.smooth(best.priors, steps.inputs, model.targets, shortest, rough)
        if priors is None:
            break
        smoother = best.refit(steps, priors)
        if log_error_ratio(smoother, best) > optimism:
            break
        best, optimism = smoother, 0.0
    return best
