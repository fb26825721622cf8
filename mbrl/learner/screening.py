"""What keeps bad data from a learner: episodes that contradict the rig, and steps seen before."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

FAR = 10  # times an action's reach. Less may be an older recording, made with wider limits.
LAGS = 4  # [steps] of states and actions in the regression, which so allows for a delay
MOST_ROWS = 1000  # of each side of the regression
LEAST_ROWS = 20  # of each side, and of its residual degrees of freedom
CLEAR_RATIO = 1.5  # between two fits' squared errors,
CLEAR_EVIDENCE = 50  # and twice the logarithm of their likelihood ratio
LEAST_OVERLAP = 5  # [steps]: fewer can agree by chance
RESAMPLED = 0.005  # of a signal's range: how far hidden rounding may have moved it

_OVERRIDE = "If the data is right, add it with force=True, or --force."


def check_consistent(spec: SystemSpec, known: Sequence[Episode], new: Episode) -> None:
    """Refuse an episode that is clearly not from the rig that `spec` and `known` describe."""
    known, new = [episode.completed(spec) for episode in known], new.completed(spec)
    _check_range(spec, known, new)
    check_levels(spec, new)
    if names := _reversed_actions(spec, known, new):
        raise InputError(
            f"In this episode {' and '.join(names)} moves the plant the opposite way to the "
            "earlier ones, as with a reversed motor or sensor, or another rig. Check the signs. "
            f"{_OVERRIDE}"
        )


def check_levels(spec: SystemSpec, new: Episode) -> None:
    """Refuse an episode in which a discrete action is at none of its levels."""
    for step, column in np.argwhere(spec.actuators.off_level(new.actions)):
        name = spec.actuators.names[column]
        raise InputError(
            f"At step {step} of this episode {name} is {new.actions[step, column]:.6g}, but its "
            f"levels are {spec.levels[name]}. Check its unit and its column. {_OVERRIDE}"
        )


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


def _check_range(spec: SystemSpec, known: Sequence[Episode], new: Episode) -> None:
    actuators = spec.actuators
    # From zero too: a motor that is off sends 0, however narrow its working range.
    size = np.abs(np.vstack([actuators.low, actuators.high, *(e.actions for e in known)])).max(0)
    for name, column, usual in zip(actuators.names, new.actions.T, size, strict=True):
        if len(column) and abs(worst := column[abs(column).argmax()]) > FAR * usual:
            low, high = spec.actions[name]
            raise InputError(
                f"In this episode {name} reaches {worst:.4g}, far outside its limits "
                f"({low:g}, {high:g}). Check its unit and its column. {_OVERRIDE}"
            )


def _reversed_actions(spec: SystemSpec, known: Sequence[Episode], new: Episode) -> list[str]:
    """The actions whose sign must be changed in `new` for one model to fit all the episodes.

    A likelihood-ratio test between two pooled ARX fits. Under pure feedback the data can't show
    an action's effect. An effect may truly change its sign with the state, like a cart's on its
    pole, so a suspicion must also hold for a bilinear model.
    """
    usable = [episode for episode in known if len(episode) > LAGS]
    if min(len(new) - LAGS, sum(len(e) - LAGS for e in usable)) < LEAST_ROWS:
        return []
    parts = zip(*(_transitions(spec, episode) for episode in usable), strict=True)
    before = [np.concatenate(part)[-MOST_ROWS:] for part in parts]
    after = [part[:MOST_ROWS] for part in _transitions(spec, new)]
    states, actions, changes = map(np.concatenate, zip(before, after, strict=True))
    is_new = np.arange(len(states)) >= len(before[0])
    # Both sides weigh the same, and the evidence is that of the shorter.
    weights = np.where(is_new, is_new.sum(), (~is_new).sum())[:, None] ** -0.5
    count = 2 * min(is_new.sum(), (~is_new).sum())
    states = states - states.mean(0)
    if _is_feedback(*before[:2]) and _is_feedback(*after[:2]):
        return []

    def squared_errors(flipped: np.ndarray, bilinear: bool) -> Array:
        sent = np.where(is_new[:, None, None] & flipped, -actions, actions)
        columns = [np.ones(len(states)), states, sent]
        if bilinear:
            columns.append(sent[..., None] * states[:, None, None, -1])
        x = weights * np.hstack([column.reshape(len(states), -1) for column in columns])
        if len(x) - x.shape[1] < LEAST_ROWS:
            return np.ones(spec.n_states)
        x, y = x / (np.linalg.norm(x, axis=0) + 1e-300), weights * changes
        fit = x @ np.linalg.solve(x.T @ x + 1e-10 * np.eye(x.shape[1]), x.T @ y)
        # Errors below 0.1% of the change are the regression's own, and say nothing.
        return np.square(y - fit).sum(0) + 1e-6 * np.square(y).sum(0) + 1e-300

    clear = max(np.log(CLEAR_RATIO), CLEAR_EVIDENCE / count)
    none = np.zeros(spec.n_actions, dtype=bool)
    as_logged = squared_errors(none, bilinear=False)

    def is_better(errors: Array, than: Array) -> bool:
        gain = np.log(than / errors)
        return bool(gain.max() > clear and gain.min() > -clear / 2)

    for flipped in np.unique([*np.eye(spec.n_actions, dtype=bool), ~none], axis=0):
        if is_better(squared_errors(flipped, bilinear=False), as_logged) and is_better(
            squared_errors(flipped, bilinear=True), squared_errors(none, bilinear=True)
        ):
            return [name for name, flip in zip(spec.actions, flipped, strict=True) if flip]
    return []


def _is_feedback(states: Array, actions: Array) -> bool:
    """Whether a linear law of the states gives the actions, to within a tenth of their size."""
    x, sent = np.c_[np.ones(len(states)), states[:, -2:].reshape(len(states), -1)], actions[:, -1]
    error = sent - x @ np.linalg.lstsq(x, sent, rcond=None)[0]
    return bool((error.std(0) <= 0.1 * sent.std(0)).all())


def _transitions(spec: SystemSpec, episode: Episode) -> tuple[Array, Array, Array]:
    """Recent features (T, LAGS, d), recent actions (T, LAGS, m) and the next change (T, n)."""
    states, actuators = episode.observations, spec.actuators
    zero = np.where(actuators.low * actuators.high < 0, 0, actuators.middle)
    # Row 0 is left out, since a derived velocity isn't known there.
    recent = np.arange(1, len(episode) - LAGS + 1)[:, None] + np.arange(LAGS)
    changes = spec.space.difference(states[LAGS + 1 :], states[LAGS:-1])
    changes[:, spec.index(spec.context)] = 0
    return spec.space.features(states)[recent], (episode.actions - zero)[recent], changes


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
