"""Finding the steps of a recording that a learner has already, even after rounding."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

LEAST_OVERLAP = 5  # [steps]: fewer can agree by chance
RESAMPLED = 0.005  # of a signal's range: how far hidden rounding may have moved it


def unseen(spec: SystemSpec, known: Sequence[Episode], new: Episode) -> list[Episode]:
    """The stretches of `new` that repeat none of `known`, even when rounded.

    That is `[new]` itself if they share nothing, the rest of a recording that has grown, and
    nothing for a copy of an earlier episode or of a part of one.
    """
    whole = new.completed(spec)
    fresh = np.ones(len(new), dtype=bool)
    for earlier in known:
        old, rows = _measurements(spec, earlier.completed(spec), whole)
        if len(rows) <= len(old):
            if _find(rows, old) is not None:
                return []
        elif (start := _find(old, rows)) is not None:
            fresh[start : start + len(old)] = False
    if fresh.all():
        return [new]
    stretches = np.flatnonzero(np.diff(fresh, prepend=False, append=False)).reshape(-1, 2)
    return [
        Episode(
            whole.observations[start : stop + 1],
            whole.actions[start:stop],
            None if whole.rewards is None else whole.rewards[start:stop],
            whole.terminated and stop == len(whole),
            whole.derived,
        )
        for start, stop in stretches
        if stop - start >= LEAST_OVERLAP  # or it couldn't be recognised the next time
    ]


def _measurements(spec: SystemSpec, *episodes: Episode) -> list[Array]:
    """For each episode, a row for each step: the states that all of them measured, and actions."""
    measured = [all(name not in e.derived for e in episodes) for name in spec.states]
    return [np.c_[e.observations[:-1, measured], e.actions] for e in episodes]


def _find(part: Array, rows: Array) -> int | None:
    """Where `part` (k, c) first stands in `rows` (T, c), to within the rounding of either."""
    if not len(part) or len(part) < min(LEAST_OVERLAP, len(rows)):
        return None
    spread, step = np.ptp(part, axis=0), np.maximum(_decimal_step(part), _decimal_step(rows))
    # Rounding that wipes a signal out can't be told from another signal.
    rounding = np.minimum(step / 2, spread / 4) + 1e-6 * abs(part).max(0)
    loose = rounding + RESAMPLED * spread
    starts = np.arange(len(rows) - len(part) + 1)
    # The most unusual rows first: they rule out nearly every start.
    for row in np.argsort(-(abs(part - part.mean(0)) / (spread + 1e-300)).max(1)):
        starts = starts[(abs(rows[starts + row] - part[row]) <= loose).all(1)]
        if not len(starts):
            return None
    for start in starts:
        error = rows[start : start + len(part)] - part
        plain = (abs(error) <= rounding).all(0)
        # Units and resampling hide the decimals, but rounding errors stay white, and touch every
        # column. Two runs drift apart smoothly, or replay the same actions to the last digit.
        white = np.square(np.diff(error, axis=0)).sum(0) > np.square(error).sum(0) / 2
        untouched = ~error.any(0) & (step == 0)
        if plain.all() or ((plain | white).all() and not untouched.any()):
            return int(start)
    return None


def _decimal_step(rows: Array) -> Array:
    """The coarsest of 1, 0.1, ... 1e-6 that each column (T, c) is rounded to, or 0.

    It is judged by most of the changes, since unwrapping an angle moves it off its decimals.
    """
    steps, changes = 10.0 ** -np.arange(7)[:, None], np.diff(rows, axis=0)
    multiples, moves = changes[:, None] / steps, changes[:, None] != 0
    whole = moves & (abs(multiples - multiples.round()) < 1e-4)
    return (steps * (whole.sum(0) >= 0.8 * moves.sum(0))).max(0)
