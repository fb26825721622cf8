"""Redundancy resolution: lock one action that the others can mimic, chosen as by a bandit.

A small target shows where it is, but hardly how far away. If two actions move it alike, as
climbing and backing do, the servo uses both and drifts away. The cost of one step doesn't show
that, so Q can't learn it. The failures of whole trials do.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from controllers.servoing.weights import Weights
from mbrl.core.errors import Array

NONE = -1  # no action is locked
LOCKING_PENALTY = 30.0
REDUNDANT = 0.8  # the least R² of an action's effect, regressed on the others'


def choose(effect: Array, trials: Sequence[Sequence[int]]) -> tuple[int, int]:
    """The action that is best locked so far, and the one to lock in the next trial.

    Args:
        effect: the mean JᵀJ (m, m).
        trials: for each, the action locked and whether it failed.
    """
    r_squared = 1 - 1 / (np.diag(effect) * np.diag(np.linalg.pinv(effect))).clip(1)
    options = [NONE, *np.flatnonzero(r_squared > REDUNDANT).tolist()]
    outcomes = [[failed for locked, failed in trials if locked == option] for option in options]
    failures, tries = np.array([(sum(o), len(o)) for o in outcomes]).T
    # Failure rates, under a uniform prior and under an optimistic one.
    expected, optimistic = (failures + 1) / (tries + 2), (failures + 0.05) / (tries + 1)
    # An untried option is never the best, and while the trials succeed nothing else is tried.
    expected[1:][tries[1:] == 0] = np.inf
    return options[expected.argmin()], options[optimistic.argmin()]


def lock(weights: Weights, action: int) -> Weights:
    """`weights`, with a penalty that all but stops this action."""
    chosen = np.arange(len(weights.penalties)) == action
    penalties = np.where(chosen, LOCKING_PENALTY, weights.penalties)
    return dataclasses.replace(weights, penalties=penalties)
