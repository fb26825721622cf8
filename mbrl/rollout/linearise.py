"""A model's mean step together with its Jacobian, for planners."""

from collections.abc import Callable

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.transition import Transition
from mbrl.rollout.compiled import Compilable, pack
from mbrl.rollout.step_kernel import step

Linearised = Callable[[Array, Array], tuple[Array, Array]]
"""States (b, size) and actions (b, m) to the next states and the Jacobians (b, size, size + m)."""


def linearise(transition: Transition) -> Linearised:
    """Compiled where the model is made of built-in parts, and by autograd otherwise."""
    size, outputs = transition.effect.shape

    def by_autograd(states: Array, actions: Array) -> tuple[Array, Array]:
        # One copy of the batch for each row of the Jacobian gives them all in one backward pass.
        both = torch.tensor(np.hstack([states, actions])).repeat(size, 1).requires_grad_()
        with torch.enable_grad():
            after = transition(both[:, :size], both[:, size:]).unflatten(0, (size, -1))
            (rows,) = torch.autograd.grad(after.diagonal(0, 0, 2).sum(), both)
        return after[0].numpy(force=True), rows.unflatten(0, (size, -1)).transpose(0, 1).numpy()

    if not isinstance(transition.function, Compilable):
        return by_autograd
    (model,) = pack(transition, WIDTH)

    def compiled(states: Array, actions: Array) -> tuple[Array, Array]:
        both = to_blocks(np.concatenate([states, actions], axis=1))
        after = np.empty((len(both), size, WIDTH))
        slopes = np.empty((len(both), outputs, *both.shape[1:]))
        step(model, both, after, slopes)
        jacobians = model.carry + model.effect @ from_blocks(slopes, len(states))
        return from_blocks(after, len(states)), jacobians

    return compiled
