"""Whether a log's actions came from a controller, which may have a memory of any length.

An action's innovation is what its own past can't foresee. A controller makes it from the readings.
An excitation's is its own, however smooth it is, and no filter of the readings explains it.
Reference: Ljung, "System Identification", 1999, section 13.4.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.models.selection.excitation import NEGLIGIBLE
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

MOST_LAGS, MOST_ROWS = 32, 5000
POLES = (0.5, 0.75, 0.9, 0.96, 0.985, 0.995, 1.0)  # of low-pass filters, and an integrator
ALONE, NONE = 0.15, 0.9  # the share of the innovation that the readings leave


def is_feedback_alone(spec: SystemSpec, episodes: Sequence[Episode], action: int) -> bool:
    """Whether a linear filter of the readings gives this action, down to its innovation."""
    table = _Table(spec, episodes, action)
    innovation = table.unexplained(table.own_past)
    least = NEGLIGIBLE * spec.actuators.reach[action]
    return innovation > least and table.unexplained(table.readings) < ALONE * innovation


def is_open_loop(spec: SystemSpec, episodes: Sequence[Episode], action: int) -> bool:
    """Whether the readings tell nothing of this action beyond its own past."""
    table = _Table(spec, episodes, action)
    both = table.unexplained(np.c_[table.own_past, table.readings])
    return both >= NONE * table.unexplained(table.own_past)


class _Table:
    """The steps at which an action is within its limits, with what might explain it."""

    def __init__(self, spec: SystemSpec, episodes: Sequence[Episode], action: int) -> None:
        room = sum(map(len, episodes)) // (4 * spec.n_states) - len(POLES)
        lags = max(min(MOST_LAGS, room, max(map(len, episodes)) // 4), 1)
        poles = POLES if room > 0 else POLES[-1:]
        parts, memory, runs = [], Memory(spec, lags, lags), 0
        middle, reach = spec.actuators.middle[action], spec.actuators.reach[action]
        for episode in episodes:
            path, sent = spec.unwrap(episode.observations), episode.actions[:, action]
            recent, past = np.split(
                memory.extend(path, episode.actions)[:-1], [spec.n_states * (1 + lags)], axis=1
            )
            x = np.c_[path[:-1], np.ones(len(sent))]
            filtered = [scipy.signal.lfilter([1], [1, -pole], x, axis=0) for pole in poles]
            readings = np.column_stack([recent, spec.space.features(path[:-1]), *filtered])
            # At a limit the law doesn't hold, and its integral may come out with any offset.
            limited = abs(sent - middle) >= (1 - NEGLIGIBLE) * reach
            limited[1:] |= limited[:-1].copy()
            run = runs + np.cumsum(limited)
            used, runs = ~limited & (np.arange(len(sent)) > lags), runs + len(sent) + 1
            parts.append([column[used] for column in (sent, past, readings, run)])
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        some = slice(None, None, 1 + len(columns[0]) // MOST_ROWS)
        self.sent, self.own_past, self.readings, self.runs = (column[some] for column in columns)

    def unexplained(self, inputs: Array) -> float:
        """The action's sd round a linear law of `inputs`, with an offset for each run.

        NaN if there are too few steps to tell.
        """
        _, run, counts = np.unique(self.runs, return_inverse=True, return_counts=True)
        if len(run) - len(counts) < 1.5 * inputs.shape[1]:
            return np.nan
        both = np.c_[inputs, self.sent]
        sums = np.zeros((len(counts), both.shape[1]))
        np.add.at(sums, run, both)
        both -= (sums / counts[:, None])[run]
        x, y = both[:, :-1] / both[:, :-1].std(0).clip(min=1e-300), both[:, -1]
        slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-10)
        return float(np.sqrt(np.square(y - x @ slopes).sum() / (len(y) - len(counts) - rank)))
