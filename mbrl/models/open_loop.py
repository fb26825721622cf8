"""The open-loop rollout: where a batch of states goes under given actions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.transition import Hastenable
from mbrl.system.memory import Memory


@torch.no_grad()
def open_loop(
    advance: Callable[[Tensor, Tensor], Tensor],
    starts: Array,
    actions: Array,
    disturbances: Array | None = None,
    bounds: Array | None = None,
) -> Array:
    """The states (H, ..., size) after each action, from `starts` (..., size).

    Args:
        advance: one step of the batch, such as a model's `transition()` or `draw(...)`.
        actions: (H, ..., m), or (H, m) for the whole batch.
        disturbances: (H, ..., size), added after each step.
        bounds: (2, size), the lowest and highest states, to which each step is clipped.
    """
    if isinstance(advance, Hastenable):
        advance = advance.without_gradient()
    state, path = torch.tensor(starts), np.empty((len(actions), *starts.shape))
    for t, action in enumerate(torch.tensor(actions)):
        state = advance(state, action.expand(*starts.shape[:-1], -1))
        if disturbances is not None:
            state = state + torch.tensor(disturbances[t])
        if bounds is not None:
            state = state.clamp(*torch.tensor(bounds))
        path[t] = state.numpy()
    return path


def context_changes(memory: Memory, first: Array, later: Array) -> Array:
    """The disturbances (H, ..., size) that make a rollout's context follow the readings.

    Those are `first` (..., n or more) and then `later` (H, ..., n). No model foresees context.
    """
    spec = memory.spec
    places = spec.index(spec.context)
    readings = np.concatenate([first[None, ..., places], later[..., places]])
    return np.diff(readings, axis=0) @ memory.shift()[1].T[places]
