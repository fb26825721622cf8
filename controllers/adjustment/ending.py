"""Where the source's episodes come to rest. It stands in for a cost when the user gives none."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.costs import SaturatingCost
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

STILL = 0.15  # at rest, each state stays within this share of the spread that it has otherwise
WIDEST_ANGLE = 0.5  # [rad]


def tail(episode: Episode) -> Array:
    """The observations of an episode's last fifth."""
    return episode.observations[-1 - len(episode) // 5 :]


def ending_cost(
    spec: SystemSpec, source: Sequence[Episode], target: Sequence[Episode]
) -> SaturatingCost | None:
    """A cost for being away from the state in which all `source` episodes end, if there is one."""
    last = source[0].observations[-1]

    def spread(parts: Sequence[Array]) -> Array:
        return spec.difference(np.vstack(parts), last).std(0)

    tails = [tail(episode) for episode in source]
    own, wobble = spread([e.observations for e in source]), spread(tails)
    if (wobble > STILL * np.maximum(own, spread([e.observations for e in target]))).any():
        return None
    rest = last + spec.difference(np.vstack(tails), last).mean(0)
    width = np.maximum(np.where(spec.is_angle, own.clip(max=WIDEST_ANGLE), own), wobble / STILL)
    kept = [
        i for i, name in enumerate(spec.states) if width[i] and name not in spec.velocities.values()
    ]
    goal, widths = ({spec.states[i]: float(values[i]) for i in kept} for values in (rest, width))
    return SaturatingCost(spec, goal, widths) if kept else None
