"""Networks in model selection: when they get to compete, and how a later fit goes on from them.

A GP is smooth everywhere, so it can't follow an impact, and its cost grows with each state.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.kinematics import split_noise
from mbrl.models.regressors.ensemble import Ensemble
from mbrl.models.regressors.evidence import WIDE
from mbrl.models.regressors.networks import Networks
from mbrl.models.selection.cross_validation import (
    FOLDS,
    CrossValidated,
    Form,
    blocks_of,
    held_out_losses,
    log_error_ratio,
    rollout_errors,
)
from mbrl.models.selection.forms import CLEAR, NOTICEABLE, OUTCLASSED
from mbrl.models.selection.structure import ROUGH
from mbrl.models.steps import Transitions, through

LEAST_ROWS = 800
HEAVY_TAILS = 2.0  # the ratio of errors' RMS to their median size, which is 1.5 for a normal
DEPTH, STEPS = 3, 1000
# Of the weights, for each pair of inputs: with many, networks learn single impacts by heart.
DECAY, MOST_DECAY = 1e-3, 0.5


@dataclass(frozen=True)
class NetworkFit:
    """An ensemble as a `Candidate`. Member k never saw block k, so one fit serves all folds."""

    steps: Transitions
    ensemble: Ensemble
    form: ClassVar[Form] = "networks"

    @classmethod
    def fit(cls, steps: Transitions) -> Self:
        blocks = blocks_of(steps)[steps.rows]
        rows = [np.flatnonzero(blocks != k) for k in range(FOLDS)]
        decay = min(DECAY * steps.inputs.shape[1] ** 2, MOST_DECAY)
        ensemble = Ensemble(FOLDS, depth=DEPTH, steps=STEPS, decay=decay)
        return cls(steps, ensemble.fit(steps.inputs, steps.targets, rows))

    @cached_property
    def held_out_errors(self) -> Tensor:
        """(rows, o): each step's error under the member that never saw it."""
        steps, means = self.steps, self.ensemble.fitted.means(self.steps.inputs)
        return steps.targets - means[blocks_of(steps)[steps.rows], np.arange(len(steps.rows))]

    @property
    def held_out_scores(self) -> Array:
        variance = self.ensemble.variance(self.steps.inputs) + self.ensemble.noise
        return (self.held_out_errors / variance.sqrt()).nan_to_num().numpy()

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        steps, folds = self.steps, torch.eye(FOLDS, dtype=torch.float64)
        advance = through(steps.memory, steps.kinematics, Networks(self.ensemble.fitted, folds))
        return rollout_errors(steps, advance, starts, horizon)


def challenge(best: CrossValidated, steps: Transitions, *, first: bool) -> NetworkFit | None:
    """Networks, if they predict held-out runs better than `best`, which was chosen for `steps`.

    They take back what that left out, since an impact looks like an outlier. After the `first` fit
    they are tried only when the data has doubled.
    """
    total, newest = len(steps.actions), len(steps.sent[-1])
    doubled = total.bit_length() > (total - newest).bit_length()
    if len(steps.rows) < LEAST_ROWS or not (first or doubled):
        return None
    lagged = steps.remembering(best.steps.memory.changes, best.steps.memory.actions)
    wide = steps.targets.shape[1] > WIDE
    if not _falls_short(best, lagged, wide=wide):
        return None
    networks = NetworkFit.fit(steps)
    if lagged.memory != steps.memory:  # a smooth model may want lags only to make up for impacts
        other = NetworkFit.fit(lagged)
        networks = other if log_error_ratio(other, networks) < -NOTICEABLE else networks
    losses = held_out_losses([best, networks], with_suspects=True)
    margin = -NOTICEABLE
    if wide and _is_nonlinear(networks):
        # Networks gain more from further data, and their refits cost far less than a GP's. Where
        # contacts soon scatter all runs, a linear model scores well by falling back to the mean.
        margin = OUTCLASSED if best.form == "linear" else CLEAR
    return networks if losses is not None and np.diff(losses.mean(1)) < margin else None


def _is_nonlinear(networks: NetworkFit) -> bool:
    """Whether they predict the usual held-out step better than a plane fits it."""
    x, y = networks.steps.inputs.numpy(), networks.steps.targets.numpy()
    x = np.c_[x - x.mean(0), np.ones(len(x))]
    both = networks.held_out_errors.numpy(), y - x @ np.linalg.lstsq(x, y)[0]
    own, plane = (np.median(abs(errors), axis=0)[y.std(0) > 0] for errors in both)
    return bool(np.median(own / np.maximum(plane, 1e-300)) < np.exp(-NOTICEABLE))


def _falls_short(best: CrossValidated, steps: Transitions, *, wide: bool) -> bool:
    """Whether it leaves a good part of some target, in a few large errors or among many states."""
    learned = best.steps.kinematics.learned
    targets = np.vstack([best.steps.kinematics.targets(path) for path in steps.paths])
    targets = targets[steps.rows][:, learned]
    errors = targets - best.regressor.predict(steps.inputs).numpy()
    rms = np.sqrt(np.square(errors).mean(0))
    heavy = rms > HEAVY_TAILS * np.median(abs(errors), axis=0)
    lasting = split_noise(steps.runs(errors))[1]  # no model foresees a sensor's noise
    return bool((np.where(heavy, rms**2, wide * lasting) > ROUGH * targets.var(0)).any())
