"""The open-loop rollout: where a batch of states goes under given actions."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.compiled.packing import can_pack, pack
from mbrl.models.compiled.step_kernel import step
from mbrl.models.transition import Transition

Advance = Callable[[Tensor, Tensor], Tensor]


def open_loop(
    advance: Advance,
    starts: Array,
    actions: Array,
    disturbances: Array | None = None,
    bounds: Array | None = None,
) -> Array:
    """The states (H, ..., size) after each action, from `starts` (..., size).

    Args:
        advance: one step of the batch. A model's `transition()` or `draw(...)` runs compiled if its
            parts allow, and any other function in torch.
        actions: (H, ..., m), or (H, m) for the whole batch.
        disturbances: (H, ..., size), added after each step.
        bounds: (2, size), the lowest and highest states, to which each step is clipped.
    """
    (*batch, size), (steps, *_, m) = starts.shape, actions.shape
    rows = np.zeros((steps + 1, *batch, size + m))  # each step adds to the next row's state
    rows[0, ..., :size], rows[1:, ..., :size] = starts, 0 if disturbances is None else disturbances
    rows[:-1, ..., size:] = (
        actions.reshape(steps, *[1] * len(batch), m) if actions.ndim == 2 else actions
    )
    bounds = np.outer([-np.inf, np.inf], np.ones(size)) if bounds is None else bounds
    if isinstance(advance, Transition) and can_pack(advance):
        path = _compiled(advance, rows.reshape(steps + 1, starts.size // size, size + m), bounds)
        return path.reshape(steps, *starts.shape)
    both, limits = torch.from_numpy(rows), torch.tensor(bounds)
    with torch.no_grad():
        for now, after in pairwise(both):
            after[..., :size].add_(advance(now[..., :size], now[..., size:])).clamp_(*limits)
    return rows[1:, ..., :size]


def _compiled(transition: Transition, rows: Array, bounds: Array) -> Array:
    (steps, count, width), size = rows[1:].shape, bounds.shape[1]
    blocks, after = to_blocks(rows.swapaxes(0, 1)), np.empty((steps, size, WIDTH))
    for block, model in zip(blocks, pack(transition, count), strict=False):
        step(model, block, after, np.empty((steps, 0, width, WIDTH)), bounds)
    return from_blocks(blocks[:, 1:, :size], count).swapaxes(0, 1)
