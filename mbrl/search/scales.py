"""The sizes in which a search measures a free body's states."""

from dataclasses import replace

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.search.goal import Goal

MOVE = 0.25  # the share of the horizon in which a body should cover one scale
BRISK = 4.0  # the data may show speeds up to this many times as high
IGNORED = 1e6  # times its scale, for a position that a policy is to be blind to


def scaled_to_task(goal: Goal, model: ForwardModel, start: Array, seconds: float) -> Goal:
    """A body's data may span a long fall or a short hover. Neither is the size of its task."""
    if (body := model.spec.places) is None:
        return goal
    scale, pace = goal.scale.copy(), 1 / (MOVE * seconds)
    sizes = [(body.spin, pace)]
    if named := [place for place in body.position if goal.curvature[place] > 0]:
        way = np.linalg.norm(goal.state[named] - start[named])
        scale[body.position] = reach = max(way / 2, goal.curvature[named].max() ** -0.5)
        sizes.append((body.with_velocity(len(start)).velocity, reach * pace))
    for places, size in sizes:
        scale[places] = scale[places].clip(size, BRISK * size)
    scale[[place for place in body.position if goal.free[place]]] *= IGNORED
    return replace(goal, scale=scale)
