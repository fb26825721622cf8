"""States and actions as a Q-function takes them: features, and a short list of choices."""

import itertools
import math

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.system.actuators import Actuators, nearest_level
from mbrl.system.spec import SystemSpec

MOST_CHOICES = 256
AMPLE = 32  # choices, beyond which continuous actions are cut no finer
CUTS = 2, 3, 5, 9  # of a continuous action. Each has the values of the one before.


class ActionGrid:
    """Every combination of the discrete actions' levels and of a few values of the others.

    Args:
        fineness: 0 gives a continuous action its limits and their middle. Each one more halves the
            gaps, up to 9 values.

    Attributes:
        actions: (A, m).
    """

    def __init__(self, actuators: Actuators, fineness: int = 0) -> None:
        discrete = math.prod(map(len, actuators.levels.values()))
        counts = {cut: discrete * cut ** (len(actuators) - len(actuators.levels)) for cut in CUTS}
        if counts[2] > MOST_CHOICES:
            raise InputError(
                f"The actions make at least {counts[2]:,} combinations, and Q-learning compares at "
                f"most {MOST_CHOICES}. MPCLearner samples them instead."
            )
        least = 3 if counts[3] <= MOST_CHOICES else 2
        cut = max([least, *(cut for cut in CUTS[: fineness + 2] if counts[cut] <= AMPLE)])
        self._values = [
            np.array(actuators.levels.get(name, np.linspace(*limits, cut)))
            for name, limits in actuators.limits.items()
        ]
        self.actions = np.array(list(itertools.product(*self._values)))

    def __len__(self) -> int:
        return len(self.actions)

    def numbers(self, actions: Array) -> np.ndarray:
        """(n,): the choices nearest to `actions` (n, m)."""
        places = tuple(map(nearest_level, self._values, actions.T))
        return np.ravel_multi_index(places, tuple(map(len, self._values)))


def categories(spec: SystemSpec) -> np.ndarray:
    """(d,): the number of values of each of the `features` that is discrete, and else 0."""
    counts = [len(spec.levels.get(name, ())) for name in spec.states]
    return np.pad(counts, (0, spec.space.feature_size - spec.n_states))


def features(spec: SystemSpec, states: Array) -> Array:
    """(n, d) of states (n, size): angles by sine and cosine, and levels by their numbers."""
    rows = spec.space.features(states) if spec.angles or spec.body else states.copy()
    for place, name in zip(spec.index(spec.discrete_states), spec.discrete_states, strict=True):
        rows[:, place] = nearest_level(np.array(spec.levels[name]), states[:, place])
    return rows
