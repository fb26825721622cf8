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
        self.spec, self.columns = spec, spec.index(spec.state_limits)
        self.low, self.high = (bound[self.columns] for bound in spec.state_bounds())
        values = self.values(torch.tensor(home)).numpy()
        room = np.array([values.min(0) - self.low, self.high - values.max(0)])
        scale = scale[self.columns]
        self.margins = MARGIN * np.where(np.isfinite(room), np.maximum(room, 0.05 * scale), 1)

    def values(self, states: Tensor) -> Tensor:
        """The limited states (..., l), with angles in the turn that their limits are in."""
        plain = states.numpy(force=True)
        with np.errstate(invalid="ignore"):  # a diverged path
            turns = (self.spec.in_turn(plain) - plain)[..., self.columns]
        return states[..., self.columns] + states.new_tensor(turns)

    def depth(self, states: Tensor) -> Tensor:
        """How far up its ramp each limited state is, (..., l); negative on the lower one."""
        values = self.values(states)
        inner = values.new_tensor(
            np.array([self.low + self.margins[0], self.high - self.margins[1]])
        )
        beyond = values - values.clamp(*inner)
        below, above = values.new_tensor(self.margins)
        return beyond / torch.where(beyond < 0, below, above)

    def loss(self, states: Tensor) -> Tensor:
        """(p,) for paths (p, T, n). Past a limit the trial is over, which must never pay."""
        depth = self.depth(states).abs()
        ended = (depth > 1).any(-1).cumsum(1).bool()
        return 2 * torch.log1p(depth.square()).sum((1, 2)) + 2 * ended.sum(1)
