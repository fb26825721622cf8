"""Readings and steps that a model must not learn: a sensor's glitch, a push that nobody logged."""

from collections.abc import Sequence

import numpy as np

from mbrl.angles import wrap
from mbrl.errors import Array

SPIKE = 8.0  # times the usual change, out and straight back
SUSPECT, GUILTY = 3.5, 6.0  # standard deviations, under a fit with and without the suspects
RARE = 0.1  # what happens more often than this is how the plant behaves
NINETY = 1.645  # 90% of a standard normal lies within this of 0


def find_spikes(paths: Sequence[Array], is_angle: np.ndarray) -> list[np.ndarray]:
    """Which readings (T + 1,) of each path (T + 1, n) leap away from both of their neighbours.

    This needs no model, which matters: one wild reading can ruin the fit that should expose it.
    """
    changes = [np.diff(path, axis=0) for path in paths]
    # A plant that mostly rests, or a coarse encoder, would make any motion look unusual.
    sizes = abs(np.vstack(changes)).T
    usual = [np.quantile(size[size > 0], 1 - 2 * RARE) if size.any() else 0 for size in sizes]
    spikes = [np.zeros(len(path), bool) for path in paths]
    for found, change in zip(spikes, changes, strict=True):
        out, back = change[:-1], change[1:]
        leap, net = np.minimum(abs(out), abs(back)), abs(wrap(out + back, is_angle))
        found[1:-1] = ((leap > SPIKE * np.array(usual)) & (net < leap / 2)).any(1)
    rare = np.concatenate(spikes).mean() <= RARE
    return [found & rare for found in spikes]


def find_suspects(errors: Array, scores: Array, pace: Array) -> np.ndarray:
    """Which steps (n,) may be outliers, from a fit's `errors` (n, o) and their z-`scores`.

    An error must also be large beside the usual change, `pace` (o,). Otherwise the hardest steps
    of a good fit would count, and those are the ones that it can least spare.
    """
    unlikely = abs(scores) > SUSPECT * robust_sd(scores)
    return np.any(unlikely & (abs(errors) > pace / 3), axis=1)


def robust_sd(errors: Array) -> Array:
    """The sd of the normal whose 90% interval holds 90% of `errors` (n, ...)."""
    return np.quantile(abs(errors), 0.9, axis=0) / NINETY
