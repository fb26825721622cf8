"""The figures of a model report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.models.dynamics import Dynamics
from mbrl.models.outliers import NINETY
from mbrl.report.baseline import ARX
from mbrl.report.windows import Predictor, Windows, split
from mbrl.system.episode import Episode

LONGEST = 50  # [steps]
MOST_WINDOWS, BAND_WINDOWS = 1000, 50
FREE_RUN, FREE_RUNS = 2000, 16  # the most steps in one, and their number


@dataclass(frozen=True)
class Measures:
    """Figures (H, n) for each horizon from 1 step to H, and each state.

    Attributes:
        model, hold, linear: RMS errors. The last is that of an ARX model of this `order`.
        coverage: the share of measurements inside the model's 90% interval.
        without: (m, H, n) the model's error if it is told that an action stayed at its mean.
        strays: (2, n) the largest error in long simulations, over the range of the data: the
            model's, and the ARX model's.
    """

    model: Array
    hold: Array
    linear: Array
    coverage: Array
    without: Array
    order: int
    strays: Array

    @classmethod
    def of(cls, model: Dynamics, training: Sequence[Episode], test: Sequence[Episode]) -> Self:
        skip = unknown_steps(model)
        if (room := max(map(len, test)) - skip) < 2:
            raise InputError(f"The held-out episodes need at least {skip + 2} steps in a row.")
        horizon, stride = min(room // 2, LONGEST), 1 + sum(map(len, test)) // (10 * MOST_WINDOWS)
        # Both models are scored on the same steps, whose history neither has to assume.
        arx = ARX.tuned(model.spec, training, horizon, most=1 + skip + room // 8)
        skip = max(skip, unknown_steps(arx))
        windows = Windows.of(test, model, horizon, skip, stride).thinned(MOST_WINDOWS)
        steps = Windows.of(test, model, 1, skip, stride)
        coverage = _coverage(model, windows.thinned(BAND_WINDOWS))
        sd = model.step(steps.starts, steps.actions[0]).variance ** 0.5
        coverage[0] = (abs(steps.measured - steps.by_model(model))[0] <= NINETY * sd).mean(0)
        means = np.vstack([episode.actions for episode in training]).mean(0)
        without = [windows.error(windows.holding(*one).by_model(model)) for one in enumerate(means)]
        own, hold = map(windows.error, (windows.by_model(model), windows.by_holding()))
        same = Windows.of(test, arx, horizon, skip, stride).thinned(MOST_WINDOWS)
        linear = same.error(same.by_model(arx))
        strays = np.array([_strays(one, training, test, skip) for one in (model, arx)])
        return cls(own, hold, linear, coverage, np.array(without), arx.order, strays)


def unknown_steps(model: Predictor) -> int:
    """How many of an episode's first steps have a history that can only be assumed."""
    return model.memory.depth + bool(model.memory.derived)


def hold_out(episodes: Sequence[Episode]) -> tuple[list[Episode], list[Episode]]:
    """Three quarters of the steps to learn from, and a quarter to test on.

    The quarter is one or two long stretches: a step between two learned ones would be no test.
    """
    total = sum(map(len, episodes))
    if total < 20:
        raise InputError(f"A report needs at least 20 steps, to hold some out; there are {total}.")
    return split(episodes, [3 / 4] if total < 400 else [2 / 8, 3 / 8, 6 / 8, 7 / 8])


def _strays(
    model: Predictor, training: Sequence[Episode], test: Sequence[Episode], skip: int
) -> Array:
    """From a few starts in the longest held-out episode, under its actions."""
    episode = max(test, key=len)
    horizon = min((len(episode) - skip) * 3 // 4, FREE_RUN)
    windows = Windows.of([episode], model, horizon, skip, 1 + (len(episode) - horizon) // FREE_RUNS)
    seen = np.vstack([model.spec.unwrap(e.observations) for e in (*training, *test)])
    reach = np.ptp(seen, axis=0)
    with np.errstate(all="ignore"):
        misses = np.nan_to_num(abs(windows.by_model(model) - windows.measured), nan=np.inf)
        return np.where(reach > 0, misses.max((0, 1)) / reach, 0)


def _coverage(model: Dynamics, windows: Windows) -> Array:
    misses = abs(windows.measured - windows.by_model(model))
    return (misses <= NINETY * windows.spread(model)).mean(1)
