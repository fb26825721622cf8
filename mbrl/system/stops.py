"""Where a plant stops being smooth: a simulator's cap on a speed, and the end of a joint's travel.

A smooth model that bends to fit such a kink is the worse for it everywhere.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

Stops = dict[str, tuple[float, float]]
IMPACT = 6.0  # times the usual error of a linear model of a velocity's change
EDGE = 0.15  # the share of a position's range, at either end, in which a stop may lie


def find_stops(spec: SystemSpec, episodes: Sequence[Episode]) -> Stops:
    """The positions beyond which a joint has always been thrown back. One side may be infinite."""
    stops: Stops = {}
    before, after = (
        np.vstack([e.observations[part] for e in episodes]) for part in (np.s_[:-1], np.s_[1:])
    )
    inputs = np.c_[spec.space.features(before), np.vstack([e.actions for e in episodes])]
    inputs = np.c_[inputs, np.ones(len(inputs))]
    if len(inputs) < 3 * inputs.shape[1]:
        return stops
    for name, rate in spec.velocities.items():
        p, v = spec.index([name, rate])
        paths = [spec.unwrap(e.observations)[:, p] for e in episodes]
        ends = np.vstack([np.c_[path[:-1], path[1:]] for path in paths])
        impacts = _impacts(inputs, after[:, v] - before[:, v])
        low, high = (sign * _stop(sign * ends, sign * impacts < 0) for sign in (-1, 1))
        if low < high and (np.isfinite([low, high])).any():
            stops[name] = low, high
    return stops


def smooth_pieces(
    spec: SystemSpec, episodes: Sequence[Episode], stops: Stops | None = None
) -> list[Episode]:
    """The episodes in pieces, without the steps that end at a capped speed or touch a stop."""
    speeds = [abs(e.observations[1:, spec.index(spec.velocities.values())]) for e in episodes]
    top = np.vstack(speeds).max(0)
    is_cap = (top > 0) & ((np.vstack(speeds) == top).sum(0) > 2)
    kinks = [((speed == top) & is_cap).any(1) for speed in speeds]
    low, high = np.reshape([*(stops or {}).values()], (-1, 2)).T
    for episode, own in zip(episodes, kinks, strict=True):
        places = spec.unwrap(episode.observations)[:, spec.index(stops or {})]
        touching = ((places <= low) | (places >= high)).any(1)
        own |= touching[:-1] | touching[1:]
    if not 0 < np.concatenate(kinks).mean() < 0.7:
        return list(episodes)
    return [
        Episode(episode.observations[before + 1 : end + 1], episode.actions[before + 1 : end])
        for episode, cuts in zip(episodes, kinks, strict=True)
        for before, end in itertools.pairwise([-1, *np.flatnonzero(cuts), len(episode)])
        if end > before + 1
    ]


def _impacts(inputs: Array, changes: Array) -> Array:
    """The sign of each change that is far from a trimmed least-squares fit, and else 0."""
    inliers = abs(changes) <= np.quantile(abs(changes), 0.9)
    for _ in range(4):
        errors = changes - inputs @ np.linalg.lstsq(inputs[inliers], changes[inliers])[0]
        inliers = abs(errors) <= (usual := np.quantile(abs(errors), 0.7))
    return np.sign(errors) * (abs(errors) > max(IMPACT * usual, np.median(abs(changes))))


def _stop(ends: Array, thrown_back: np.ndarray) -> float:
    """The upper stop, from each step's two positions (N, 2); infinite if there is none."""
    reach, span = ends.max(1), np.ptp(ends)
    near = reach > reach.max() - EDGE * span
    if not (thrown_back & (reach == reach.max())).any():
        return np.inf
    # A nonlinear force is missed far from the end too, and it turns the joint round gradually.
    if (thrown_back & near).sum() < 2 * (thrown_back & ~near).sum():
        return np.inf
    return float(reach[thrown_back & near].min())
