"""Choosing a redundant action to leave alone, by whether the trials that spare it succeed.

A small target shows where it is, but hardly how far away. If two actions move it alike, as
climbing and backing do, the servo uses both and drifts away. The cost of one step doesn't show
that, so Q can't learn it. Whole trials do.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from controllers.servoing.weights import Weights
from mbrl.core.errors import Array
from mbrl.system.episode import Episode

NONE = -1  # no action is spared
SPARED_PENALTY = 30.0
REDUNDANT = 0.8  # the share of an action's effect that the others must be able to mimic


def failed(episode: Episode) -> bool:
    """Whether the plant ended the episode, and not because the goal was reached."""
    rewards = episode.rewards
    return episode.terminated and rewards is not None and bool(rewards[-1] < rewards.mean())


def choose(effect: Array, record: Sequence[Sequence[int]]) -> tuple[int, int]:
    """The action that is best spared so far, and the one to try sparing next.

    Args:
        effect: the mean JᵀJ (m, m).
        record: for each trial, the action spared and whether the trial failed.
    """
    mimicked = 1 - 1 / (np.diag(effect) * np.diag(np.linalg.pinv(effect))).clip(1)
    options = [NONE, *np.flatnonzero(mimicked > REDUNDANT).tolist()]
    outcomes = [[failure for spared, failure in record if spared == option] for option in options]
    failures, trials = np.array([(sum(o), len(o)) for o in outcomes]).T
    expected, hoped = (failures + 1) / (trials + 2), (failures + 0.05) / (trials + 1)
    # An untried option is never the best, and while the trials succeed nothing else is tried.
    expected[1:][trials[1:] == 0] = np.inf
    return options[expected.argmin()], options[hoped.argmin()]


def spare(weights: Weights, action: int) -> Weights:
    chosen = np.arange(len(weights.penalties)) == action
    penalties = np.where(chosen, SPARED_PENALTY, weights.penalties)
    return dataclasses.replace(weights, penalties=penalties)
