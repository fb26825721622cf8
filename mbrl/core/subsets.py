"""Choosing a few points that stand for many."""

import numpy as np


def farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """An order of `points` (n, d): a farthest-first traversal of `count`, then the rest shuffled.

    Any prefix covers the data, so a short swing isn't lost among many steps of standing still.
    """
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.square(points - points[chosen[-1]]).sum(1))
        if not distance.any():
            break
        chosen.append(int(distance.argmax()))
    rest = np.setdiff1d(np.arange(len(points)), chosen)
    return np.append(chosen, np.random.default_rng(0).permutation(rest))
