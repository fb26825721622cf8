"""Refusing an episode that contradicts the rig: by its actions' range, levels or signs."""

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
