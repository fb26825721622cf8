"""The worst bounded disturbance of a policy's actions, found through the model.

The loss is nearly linear in a small push, so the worst one is at a bound at every step, with the
sign of the loss's gradient (Pontryagin's maximum principle). Frank-Wolfe steps approach it from a
random start, for each particle separately, so the policy meets many attacks and overfits to none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import Batch

ROUNDS = 2
WORST, CALM = 0.5, 0.25  # the shares of particles under attack, and left alone


@dataclass
class Adversary:
    """Pushes by up to `bound` (m,), which may be 0, to raise a policy's `loss` on a batch."""

    bound: Array
    loss: Callable[[Batch, NetworkPolicy], Tensor]
    rng: np.random.Generator

    def shaken(self, batch: Batch) -> Batch:
        """`batch` under random pushes of full strength, from short shoves to steady loads."""
        if not self.bound.any():
            return batch
        count, steps, _ = batch.particles.process.shape
        rates = steps ** -self.rng.uniform(0.2, 1, (count, 1, 1))
        switches = self.rng.random((count, steps, len(self.bound))) < rates
        levels = self.rng.integers(-1, 2, (count, steps + 1, len(self.bound)))
        signs = np.take_along_axis(levels, switches.cumsum(1), 1) * (_roles(count) < 1 - CALM)
        return replace(batch, pushes=torch.tensor(signs * self.bound))

    @torch.enable_grad()
    def attack(self, batch: Batch, policy: NetworkPolicy) -> Batch:
        """A shaken `batch`, with some of its pushes turned into the worst for `policy`."""
        if batch.pushes is None:
            return batch
        pushes, batch = batch.pushes, replace(batch)
        attacked = torch.tensor(_roles(len(pushes)) < WORST)
        for done in range(ROUNDS):
            batch.pushes = pushes.clone().requires_grad_()
            (slope,) = torch.autograd.grad(self.loss(batch, policy), batch.pushes)
            vertex = slope.nan_to_num().sign() * torch.tensor(self.bound)
            pushes = pushes + attacked * (vertex - pushes) / (done + 1)
        batch.pushes = pushes
        return batch


def _roles(count: int) -> np.ndarray:
    """(count, 1, 1) in [0, 1), and spread evenly over any run of particles."""
    return (np.arange(count) * 0.618034 % 1)[:, None, None]
