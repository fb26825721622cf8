"""The figures of a model report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.models.dynamics import Dynamics
from mbrl.models.outliers import NINETY
from mbrl.report.open_loop import Windows
from mbrl.system.episode import Episode

LONGEST = 50  # [steps]
MOST_WINDOWS, BAND_WINDOWS = 1000, 50


@dataclass(frozen=True)
class Measures:
    """Figures (H, n) for each horizon from 1 step to H, and each state.

    Attributes:
        model, hold, linear: RMS errors.
        coverage: the share of measurements inside the model's 90% interval.
        without: (m, H, n) the model's error if it is told that an action stayed at its mean.
    """

    model: Array
    hold: Array
    linear: Array
    coverage: Array
    without: Array

    @classmethod
    def of(cls, model: Dynamics, training: Sequence[Episode], test: Sequence[Episode]) -> Self:
        skip = unknown_steps(model)
        if (room := max(map(len, test)) - skip) < 2:
            raise InputError(f"The held-out episodes need at least {skip + 2} steps in a row.")
        horizon, stride = min(room // 2, LONGEST), 1 + sum(map(len, test)) // (10 * MOST_WINDOWS)
        windows = Windows.of(test, model, horizon, skip, stride).thinned(MOST_WINDOWS)
        steps = Windows.of(test, model, 1, skip, stride)
        coverage = _coverage(model, windows.thinned(BAND_WINDOWS))
        sd = model.step(steps.starts, steps.actions[0]).variance ** 0.5
        coverage[0] = (abs(steps.measured - steps.by_model(model))[0] <= NINETY * sd).mean(0)
        means = np.vstack([episode.actions for episode in training]).mean(0)
        without = [windows.error(windows.holding(*one).by_model(model)) for one in enumerate(means)]
        guesses = windows.by_model(model), windows.by_holding(), windows.by_least_squares(training)
        own, hold, linear = map(windows.error, guesses)
        return cls(own, hold, linear, coverage, np.array(without))


def unknown_steps(model: Dynamics) -> int:
    """How many of an episode's first steps have a history that can only be assumed."""
    return model.memory.depth + bool(model.memory.derived)


def hold_out(episodes: Sequence[Episode]) -> tuple[list[Episode], list[Episode]]:
    """Three quarters of the steps to learn from, and a quarter to test on.

    The quarter is one or two long stretches: a step between two learned ones would be no test.
    """
    total = sum(map(len, episodes))
    if total < 20:
        raise InputError(f"A report needs at least 20 steps, to hold some out; there are {total}.")
    shares = [0, 3 / 4, 1] if total < 400 else [0, 2 / 8, 3 / 8, 6 / 8, 7 / 8, 1]
    cuts, passed = np.round(total * np.array(shares)).astype(int), 0
    parts: tuple[list[Episode], list[Episode]] = [], []
    for episode in episodes:
        own = np.clip(cuts - passed, 0, len(episode))
        for i, (a, b) in enumerate(pairwise(own)):
            if b > a:
                rows = episode.observations[a : b + 1], episode.actions[a:b]
                parts[i % 2].append(Episode(*rows, derived=episode.derived))
        passed += len(episode)
    return parts


def _coverage(model: Dynamics, windows: Windows) -> Array:
    misses = abs(windows.measured - windows.by_model(model))
    return (misses <= NINETY * windows.spread(model)).mean(1)
