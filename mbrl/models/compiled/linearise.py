"""A model's mean step on NumPy batches, with or without its Jacobian."""

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.compiled.packing import can_pack, pack
from mbrl.models.compiled.step_kernel import step
from mbrl.models.transition import Transition


class MeanStep:
    """From extended states (b, size) and actions (b, m) to the next states (b, size).

    It is compiled where the model is made of built-in or traceable parts, and else runs in torch.
    """

    def __init__(self, transition: Transition, count: int = 1) -> None:
        """A `transition` that was drawn for `count` particles takes batches of that many."""
        self._transition, (self._size, self._outputs) = transition, transition.effect.shape
        self._packed = pack(transition, count) if can_pack(transition) else None

    def __call__(self, states: Array, actions: Array) -> Array:
        if self._packed is not None:
            return self._run(states, actions, outputs=0)[0]
        with torch.inference_mode():
            return self._transition(torch.tensor(states), torch.tensor(actions)).numpy()

    def linearise(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states, and the Jacobians (b, size, size + m)."""
        if self._packed is not None:
            model, (after, slopes) = self._packed[0], self._run(states, actions, self._outputs)
            return after, model.carry + model.effect @ from_blocks(slopes, len(states))
        # One copy of the batch for each row of the Jacobian gives them all in one backward pass.
        size = self._size
        both = torch.tensor(np.hstack([states, actions])).repeat(size, 1).requires_grad_()
        with torch.enable_grad():
            copies = self._transition(both[:, :size], both[:, size:]).unflatten(0, (size, -1))
            (rows,) = torch.autograd.grad(copies.diagonal(0, 0, 2).sum(), both)
        return copies[0].numpy(force=True), rows.unflatten(0, (size, -1)).transpose(0, 1).numpy()

    def _run(self, states: Array, actions: Array, outputs: int) -> tuple[Array, Array]:
        """The next states, and in SIMD blocks the slopes of the function's first `outputs`."""
        both = to_blocks(np.concatenate([states, actions], axis=1))
        after = np.empty((len(both), self._size, WIDTH))
        slopes = np.empty((len(both), outputs, *both.shape[1:]))
        assert self._packed is not None
        each = len(both) // len(self._packed)
        for i, model in enumerate(self._packed):
            own = slice(i * each, (i + 1) * each)
            step(model, both[own], after[own], slopes[own], np.empty((2, 0)))
        return from_blocks(after, len(states)), slopes


def with_slope(values: Array, jacobians: Array, inputs: Tensor) -> Tensor:
    """`values` (b, o) as a tensor whose first derivative in `inputs` (b, i) is `jacobians`."""
    change = (inputs - inputs.detach())[:, None]
    return torch.from_numpy(values) + (torch.from_numpy(jacobians) * change).sum(-1)
