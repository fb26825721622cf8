"""Choosing a black box's form by the held-out rule: a linear mean, that with a GP, or a GP alone.

The linear model costs next to nothing, so it comes first, and decides what else is worth a fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mbrl.models.base import Bayesian
from mbrl.models.regressors.evidence import WIDE, is_crowded
from mbrl.models.selection.arx import price, with_best_order, with_fewer_lags
from mbrl.models.selection.cross_validation import (
    CrossValidated,
    Form,
    held_out_losses,
    log_error_ratio,
)
from mbrl.models.selection.lags import DECISIVE
from mbrl.models.selection.simulation_error import REACH, refined
from mbrl.models.selection.structure import (
    ENOUGH_ROWS,
    choose_structure,
    with_confirmed_outliers,
    without_outliers,
)
from mbrl.models.steps import CURVED_CHANGES, Transitions

# In the log of the held-out error.
CLEAR = np.log(1.25)  # what it takes to drop the form and memory in use
NOTICEABLE = np.log(1.05)  # what it takes to drop the plainer of two fits
OUTCLASSED = np.log(2.0)


class Structure(NamedTuple):
    """A black box's form, and how many past changes and actions it remembers."""

    form: Form
    changes: int
    actions: int

    @classmethod
    def of(cls, fit: CrossValidated) -> "Structure":
        return cls(fit.form, fit.steps.memory.changes, fit.steps.memory.actions)


def choose_form(
    steps: Transitions,
    gp: Bayesian,
    *,
    choose_memory: bool,
    former: Structure | None = None,
) -> CrossValidated:
    """The best fit of a `Semiparametric` regressor. It keeps the `former` structure if in doubt."""
    kept = steps.remembering(*former[1:]) if former else steps
    if held_out_losses([linear := CrossValidated.fit(steps, gp, None, form="linear")]) is None:
        return choose_structure(CrossValidated.fit(kept, gp, None), choose_memory=choose_memory)
    if is_crowded(steps.inputs.shape[1], len(linear.priors)):
        return _among_many_inputs(linear, choose_memory, former)
    linear = _settled(linear, choose_memory=choose_memory)

    alone, lagged = None, linear.steps.memory != steps.memory
    costly = lagged and len(linear.priors) > WIDE
    if former.form == "regressor" if former else not costly:
        alone = CrossValidated.fit(kept, gp, None)
        if former or len(steps.rows) < ENOUGH_ROWS or log_error_ratio(alone, linear) < CLEAR:
            alone = choose_structure(alone, choose_memory=choose_memory)
        if log_error_ratio(alone, linear) < (CLEAR if former else -OUTCLASSED):
            return alone

    fits = [linear]
    if former and former.form != "regressor" and kept.memory != linear.steps.memory:
        fits.append(linear.refit(linear.steps.remembering(*former[1:])))
    start = fits[-1] if former and former.form == "linear + GP" else linear
    both = _with_gp(start, steps)
    helps = log_error_ratio(both, start) < -NOTICEABLE
    if helps or Structure.of(both) == former:
        fits.append(both)
    if helps and choose_memory:
        fits.append(with_fewer_lags(both, steps.memory.actions))
    if linear.steps.memory.changes:  # the plant has hidden states
        starts = [linear, fits[-1]] if helps else [linear]
        if not costly:
            starts.append(_short_and_smooth(linear, steps, choose_memory))
        fits += filter(None, map(refined, starts))
    best = _best(fits, former, REACH)
    if alone is None:
        return best
    return alone if _misses_a_nonlinearity(best, alone) else _best([alone, best], former)


def _among_many_inputs(
    linear: CrossValidated, choose_memory: bool, former: Structure | None
) -> CrossValidated:
    """A shorter search, in which a GP on a few screened inputs comes first.

    Lags would stand in for a nonlinearity, and then hide it from the screening.
    """
    steps, both = linear.steps, _with_gp(linear, linear.steps)
    if log_error_ratio(both, linear) < -OUTCLASSED:
        return with_best_order(both) if choose_memory else both
    linear = _settled(linear, choose_memory=choose_memory)
    if linear.steps.memory != steps.memory:
        return _best([linear, both, _with_gp(linear, steps)], former)
    return _best([linear, both, CrossValidated.fit(steps, linear.regressor, None)], former)


def _misses_a_nonlinearity(fit: CrossValidated, alone: CrossValidated) -> bool:
    """Whether the GP `alone` predicts a single step decisively better than `fit`'s form can.

    Simulations then don't count. On an unstable plant under feedback a true model's diverge, and
    the winner is one that has learned where the controller took the plant.
    """
    pair = fit.refit(fit.steps, fit.priors), alone  # as fitted to single steps
    shared = fit.steps.kinematics.learned & alone.steps.kinematics.learned
    own, other = (
        np.square(one.residuals()[1]).mean(0)[shared[one.steps.kinematics.learned]] for one in pair
    )
    return bool((other < DECISIVE * own).any() and not (own < DECISIVE * other).any())


def _settled(linear: CrossValidated, *, choose_memory: bool) -> CrossValidated:
    """With its best order, and without outliers.

    The steps that an unknown delay spoils look like outliers, and outliers can hide a delay. A
    nonlinearity looks like them too, but leaving that out spoils the predictions through it.
    """
    best = with_best_order(linear) if choose_memory else linear
    if (cleaner := without_outliers(best)) is None:
        return best
    if choose_memory:
        cleaner = with_best_order(cleaner.refit(replace(cleaner.steps, memory=linear.steps.memory)))
    losses = held_out_losses([best, cleaner], with_suspects=True)
    return best if losses is not None and np.diff(losses.mean(1)) > -NOTICEABLE else cleaner


def _with_gp(linear: CrossValidated, steps: Transitions) -> CrossValidated:
    """It takes back the linear model's outliers, where they may be a nonlinearity."""
    both = replace(linear, form="linear + GP").refit(linear.steps)
    if (both.steps.outliers == steps.outliers).all():
        return both
    return with_confirmed_outliers(both, steps.outliers)


def _short_and_smooth(
    linear: CrossValidated, steps: Transitions, choose_memory: bool
) -> CrossValidated:
    """Another start for the fit to simulations, with a short memory and long lengthscales.

    Long memories and short lengthscales may only filter noise, of which a simulation has none.
    """
    if choose_memory:
        memory = linear.steps.memory
        actions = max(min(memory.actions, 2 * CURVED_CHANGES), steps.memory.actions)
        steps = steps.remembering(min(memory.changes, CURVED_CHANGES), actions)
    return linear.with_gentle_gp(steps)


def _best(
    fits: Sequence[CrossValidated], former: Structure | None, reach: int = 1
) -> CrossValidated:
    """The first, unless another is noticeably better for its size."""
    if len(fits) == 1 or (losses := held_out_losses(fits, reach)) is None:
        return fits[0]
    handicaps = [
        price(fit.steps)
        + NOTICEABLE * (fit.form != fits[0].form)
        - CLEAR * (Structure.of(fit) == former)
        for fit in fits
    ]
    return fits[int(np.argmin(losses.mean(1) + handicaps))]
