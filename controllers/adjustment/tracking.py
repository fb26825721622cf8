"""Costs taken from the source's episodes, for where the user gives none."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.costs import SaturatingCost
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

SLACK = 0.2  # the share of an episode by which the target may be early or late
WIDEST_ANGLE = 0.5  # [rad]
NEAR = 0.25  # [m]: the least width of a body's position, for a source that keeps its place
STILL = 0.15  # at rest, each state stays within this share of the spread that it has otherwise
SHIFTS = 41  # times within that slack, at which the two are compared


def tracking_costs(spec: SystemSpec, source: Sequence[Episode], episode: Episode) -> Array:
    """(T,): 1 − exp(−½ d²), for the distance d to the nearest source state of about that time.

    d is over the positions, each in its spread in the source's episodes, and a body's attitude.
    """
    paths = [e.observations for e in source]
    if not (body := spec.places):
        spread = np.vstack([spec.space.unwrap(path) for path in paths]).std(0)
        kept = ~np.isin(spec.states, list(spec.velocities.values())) & (spread > 0)
        width = np.where(kept, _widths(spec, spread), np.inf)
        return _nearest(spec, paths, episode.observations, width, SHIFTS)
    # A body's goal may be a place in the world, or count from where it starts.
    own, *moved = (body.seen_from(body.frame(p[0]), p) for p in (episode.observations, *paths))
    width = np.full(spec.n_states, np.inf)
    width[body.attitude] = WIDEST_ANGLE / 2  # a quaternion's chord is half the angle
    width[body.position] = max(np.linalg.norm(np.vstack(moved)[:, body.position].std(0)), NEAR)
    views = (paths, episode.observations), (moved, own)
    return min((_nearest(spec, *view, width, 3 * SHIFTS) for view in views), key=np.sum)


def _nearest(
    spec: SystemSpec, paths: Sequence[Array], observations: Array, width: Array, count: int
) -> Array:
    states, kept = observations[:-1, None], np.isfinite(width)
    nearest = np.full(len(states), np.inf)
    for path in paths:
        shifts = np.linspace(-SLACK, SLACK, count) * len(path)
        times = (np.arange(len(states))[:, None] + shifts).round().astype(int)
        errors = spec.space.difference(states, path[times.clip(0, len(path) - 1)])[..., kept]
        nearest = np.minimum(nearest, np.square(errors / width[kept]).sum(-1).min(1))
    return -np.expm1(-nearest / 2)


def terminal_cost(
    spec: SystemSpec, source: Sequence[Episode], target: Sequence[Episode]
) -> SaturatingCost | None:
    """A cost for being away from the state in which all `source` episodes end, if there is one."""
    if spec.body:  # its end may count from its start, which no cost can say
        return None
    last = source[0].observations[-1]

    def spread(parts: Sequence[Array]) -> Array:
        return spec.space.difference(np.vstack(parts), last).std(0)

    tails = [e.observations[-1 - len(e) // 5 :] for e in source]
    own, at_rest = spread([e.observations for e in source]), spread(tails)
    if (at_rest > STILL * np.maximum(own, spread([e.observations for e in target]))).any():
        return None
    rest = spec.space.retract(last, spec.space.difference(np.vstack(tails), last).mean(0))
    width = np.maximum(_widths(spec, own), at_rest / STILL)
    kept = [
        i for i, name in enumerate(spec.states) if width[i] and name not in spec.velocities.values()
    ]
    goal, widths = ({spec.states[i]: float(values[i]) for i in kept} for values in (rest, width))
    return SaturatingCost(spec, goal, widths) if kept else None


def _widths(spec: SystemSpec, spread: Array) -> Array:
    return spec.space.select(spread.clip(max=WIDEST_ANGLE), spread)
