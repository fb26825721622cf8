"""How closely an episode follows the source's. It judges trials where the user gives no cost."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

SLACK = 0.2  # the share of an episode by which the target may be early or late
WIDEST_ANGLE = 0.5  # [rad]
MOMENTS = 9  # times within that slack, at which the two are compared


def tracking_costs(spec: SystemSpec, source: Sequence[Episode], episode: Episode) -> Array:
    """(T,): 1 − exp(−½ d²), for the distance d to the nearest source state of about that time.

    d is over the positions, each in its spread in the source's episodes.
    """
    seen = np.vstack([spec.unwrap(e.observations) for e in source])
    kept = ~np.isin(spec.states, list(spec.velocities.values())) & (seen.std(0) > 0)
    width = np.where(spec.is_angle, seen.std(0).clip(max=WIDEST_ANGLE), seen.std(0))
    states, nearest = episode.observations[:-1, None], np.full(len(episode), np.inf)
    for path in (e.observations for e in source):
        shifts = np.linspace(-SLACK, SLACK, MOMENTS) * len(path)
        times = (np.arange(len(episode))[:, None] + shifts).round().astype(int)
        errors = spec.difference(states, path[times.clip(0, len(path) - 1)])[..., kept]
        nearest = np.minimum(nearest, np.square(errors / width[kept]).sum(-1).min(1))
    return -np.expm1(-nearest / 2)
