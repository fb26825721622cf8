"""Readings and steps that a model must not learn: a sensor's glitch, a push that nobody logged."""

from collections.abc import Sequence

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec

SPIKE = 8.0  # times the usual change, out and straight back
ECHO = 12  # [steps] for this long, a pulse in an action may explain a spike in a state
SUSPECT, CONFIRMED = 3.5, 6.0  # standard deviations, under a fit with and without the suspects
RARE = 0.1  # what happens more often than this is how the plant behaves
STANDSTILL = 30  # [steps] without the least change; a slow plant's coarse sensor may take this long
NINETY = 1.645  # 90% of a standard normal lies within this of 0


def find_spikes(
    spec: SystemSpec, paths: Sequence[Array], sent: Sequence[Array]
) -> list[np.ndarray]:
    """Which readings (T + 1,) of each path (T + 1, n) leap away from both of their neighbours.

    This needs no model, which matters: one wild reading can ruin the fit that should expose it.
    """
    p, v = spec.index(spec.velocities), spec.index(spec.velocities.values())
    # A position's spike stands out more once the motion that its velocity explains is taken off.
    slips = [np.zeros_like(path) for path in paths]
    for slip, x in zip(slips, paths, strict=True):
        slip[:, p] = x[:, p] - scipy.integrate.cumulative_trapezoid(
            x[:, v], dx=spec.dt, axis=0, initial=0
        )
    usual = _usual_change(paths)
    usual[spec.index(spec.context)] = np.inf  # it may jump as it likes
    slip_limit = np.maximum(SPIKE * _usual_change(slips), usual)
    spikes = []
    for path, slip, actions in zip(paths, slips, sent, strict=True):
        found = _leaps(path, SPIKE * usual, spec.space)
        found |= _leaps(slip, slip_limit, spec.space)
        if spec.context:  # a pulse in it may cause one in a state
            actions = np.c_[actions, path[:-1, spec.index(spec.context)]]
        if found.any() and len(actions) > 2:
            quiet = np.quantile(abs(np.diff(actions, axis=0)), 1 - 2 * RARE, axis=0)
            pulses = _leaps(actions, SPIKE * quiet, StateSpace(len(quiet)))
            found &= np.convolve(pulses, np.ones(ECHO))[: len(found)] == 0
        spikes.append(found)
    rare = np.concatenate(spikes).mean() <= RARE
    return [found & rare for found in spikes]


def find_repeats(paths: Sequence[Array], sent: Sequence[Array]) -> np.ndarray:
    """Which steps (N,) are in a copy of an earlier episode, or late in a perfect standstill.

    They add no evidence, yet would pass for a great deal of it, and for freedom from noise.
    """
    repeats, seen = [], set()
    for path, actions in zip(paths, sent, strict=True):
        moves = np.diff(path, axis=0).any(1) | np.diff(actions, axis=0, prepend=np.nan).any(1)
        index, key = np.arange(len(actions)), path.tobytes() + actions.tobytes()
        repeats.append((index - np.maximum.accumulate(index * moves) >= STANDSTILL) | (key in seen))
        seen.add(key)
    return np.concatenate(repeats)


def find_suspects(errors: Array, left_out: Array, scores: Array, rms_change: Array) -> np.ndarray:
    """Which steps (n,) may be outliers, from a fit's errors (n, o) with and without each step.

    `scores` are z-scores of the latter. An error must also be large beside `rms_change`
    (o,). Otherwise the hardest steps of a good fit would count, and it can least spare those.
    """
    size = abs(scores) / np.maximum(robust_sd(scores), 1e-300)
    unexplained = (size > SUSPECT) & (abs(errors) > rms_change / 3)
    absorbed = (size > 2 * SUSPECT) & (abs(left_out) > rms_change / 3)  # the fit bent to reach it
    return np.any(unexplained | absorbed, axis=1)


def robust_sd(errors: Array) -> Array:
    """The sd of the normal whose 90% interval holds 90% of `errors` (n, ...)."""
    return np.quantile(abs(errors), 0.9, axis=0) / NINETY


def _usual_change(series: Sequence[Array]) -> Array:
    """(d,). Steps without any change don't count, lest a coarse encoder's every tick stand out."""
    sizes = abs(np.vstack([np.diff(rows, axis=0) for rows in series])).T
    return np.array([np.quantile(s[s > 0], 1 - 2 * RARE) if s.any() else 0.0 for s in sizes])


def _leaps(rows: Array, limit: Array, space: StateSpace) -> np.ndarray:
    """Which of `rows` (T, d) are further than `limit` (d,) from two neighbours that agree."""
    change, found = np.diff(rows, axis=0), np.zeros(len(rows), bool)
    out, back = change[:-1], change[1:]
    leap, net = np.minimum(abs(out), abs(back)), abs(space.wrap(out + back))
    found[1:-1] = ((leap > limit) & (net < leap / 2)).any(1)
    return found
