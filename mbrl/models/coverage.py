"""Choosing a few rows that cover the data."""

import numpy as np

from mbrl.core.errors import Array


def representative(points: Array, spread_out: int) -> np.ndarray:
    """An order of `points` (n, d): `spread_out` by farthest-point sampling, then the rest shuffled.

    In a random sample, a short swing would be lost among the many steps of standing still.
    """
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < spread_out:
        distance = np.minimum(distance, np.square(points - points[chosen[-1]]).sum(1))
        if not distance.any():
            break
        chosen.append(int(distance.argmax()))
    rest = np.setdiff1d(np.arange(len(points)), chosen)
    return np.append(chosen, np.random.default_rng(0).permutation(rest))
