"""State limits as soft penalties on a policy search."""

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.system.spec import SystemSpec

MARGIN = 0.25  # the share of the room before a state limit in which the penalty rises


class LimitPenalty:
    """A spec's state limits as ramps, which rise from 0 at a margin to 1 at the limit.

    The margins never reach the `home` states (k, n), such as the start and the goal.
    """

    def __init__(self, spec: SystemSpec, home: Array, scale: Array) -> None:
        self.spec, (self.low, self.high) = spec, spec.limit_bounds()
        values = spec.limited(home)
        room = np.array([values.min(0) - self.low, self.high - values.max(0)])
        sizes = dict(zip(spec.states, scale, strict=False))
        least = 0.05 * np.array([sizes.get(name, 1.0) for name in spec.state_limits])
        self.margins = MARGIN * np.where(np.isfinite(room), np.maximum(room, least), 1)

    def __bool__(self) -> bool:
        return bool(self.spec.state_limits)

    def depth(self, states: Tensor) -> Tensor:
        """How far up its ramp each limited state is, (..., l); negative on the lower one."""
        values = self.spec.limited(states)
        inner = values.new_tensor(
            np.array([self.low + self.margins[0], self.high - self.margins[1]])
        )
        beyond = values - values.clamp(*inner)
        below, above = values.new_tensor(self.margins)
        return beyond / torch.where(beyond < 0, below, above)

    def linearised(self, states: Array) -> tuple[Array, Array]:
        """The `depth` (k, l) at `states` (k, size), and its slopes (k, l, size)."""
        copies = torch.tensor(states).repeat(len(self.low), 1, 1).requires_grad_()
        with torch.enable_grad():
            depth = self.depth(copies).diagonal(0, 0, 2)
            (slopes,) = torch.autograd.grad(depth.sum(), copies)
        return depth.numpy(force=True), slopes.transpose(0, 1).nan_to_num().numpy()

    def loss(self, states: Tensor) -> Tensor:
        """(p,) for paths (p, T, n). Past a limit the trial is over, which must never pay."""
        depth = self.depth(states).abs()
        ended = (depth > 1).any(-1).cumsum(1).bool()
        return 2 * torch.log1p(depth.square()).sum((1, 2)) + 2 * ended.sum(1)
