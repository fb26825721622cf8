"""What the search minimises: the cost, with state limits and diverged rollouts accounted for."""

import numpy as np
import torch
from torch import Tensor

from mbrl.costs import Cost
from mbrl.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Rollout
from mbrl.search.goal import Goal

DIVERGED = 1e3  # a state this many scales from the data is a failure of the model
MARGIN = 0.25  # the share of the room before a state limit in which it is felt
SATURATED = 2.5  # past this drive the action barely moves, and gradients die


class Limits:
    """A spec's state limits as ramps, which rise from 0 at a margin to 1 at the limit.

    The margins never reach the `home` states (k, n), such as the start and the goal.
    """

    def __init__(self, model: Dynamics, home: Array) -> None:
        spec = model.spec
        self.columns = spec.index(spec.state_limits)
        self.low, self.high = (bound[self.columns] for bound in spec.state_bounds())
        self.turning = spec.is_angle[self.columns] & (self.high - self.low < 2 * np.pi)
        self.middle = (
            np.where(self.turning, self.low, 0) / 2 + np.where(self.turning, self.high, 0) / 2
        )
        values = self.values(torch.tensor(home)).numpy()
        room = np.array([values.min(0) - self.low, self.high - values.max(0)])
        scale = model.fitted.scale[self.columns]
        self.margins = MARGIN * np.where(np.isfinite(room), np.maximum(room, 0.05 * scale), 1)

    def values(self, states: Tensor) -> Tensor:
        """The limited states (..., l), with angles in the turn that their limits are in."""
        values = states[..., self.columns]
        turns = ((values.detach() - values.new_tensor(self.middle)) / (2 * np.pi)).round()
        return values - turns * values.new_tensor(2 * np.pi * self.turning)

    def depth(self, states: Tensor) -> Tensor:
        """How far up its ramp each limited state is, (..., l); negative on the lower one."""
        values = self.values(states)
        inner = values.new_tensor(
            np.array([self.low + self.margins[0], self.high - self.margins[1]])
        )
        beyond = values - values.clamp(*inner)
        below, above = values.new_tensor(self.margins)
        return beyond / torch.where(beyond < 0, below, above)


class Objective:
    """Each particle's summed loss. A step costs 0 at the goal and about 1 where the data is bad."""

    def __init__(self, model: Dynamics, cost: Cost, goal: Goal, limits: Limits) -> None:
        self.cost, self.goal, self.limits = cost, goal, limits
        self.n, self.origin, self.scale = (
            model.spec.n_states,
            model.fitted.origin,
            model.fitted.scale,
        )

    def __call__(self, rollout: Rollout, policy: NetworkPolicy) -> Tensor:
        """(p,). From where a rollout diverges, each step costs more than any sound step."""
        states, drives = rollout.states[:, :-1, : self.n], rollout.drives
        far = DIVERGED * self.scale[: self.n]
        sound = (
            states.detach() - states.new_tensor(self.origin[: self.n])
        ).abs() < states.new_tensor(far)
        actions = policy.squash(drives)
        loss = self.cost(states, actions)
        if not (sound.all() and loss.isfinite().all()):
            # The cost is taken again at safe points, since even a masked NaN spoils the gradient.
            lost = (~(sound.all(-1) & loss.isfinite())).cumsum(1).bool()
            states = torch.where(
                lost[..., None], states.new_tensor(self.goal.state[: self.n]), states
            )
            loss = self.cost(
                states, torch.where(lost[..., None], states.new_tensor(self.goal.action), actions)
            )
            worst = loss.detach().nan_to_num(self.goal.cost).max() + 10 * self.goal.cost_range
            loss, drives = torch.where(lost, worst, loss), torch.where(lost[..., None], 0, drives)
        total = (loss.sum(1) - self.goal.cost * loss.shape[1]) / self.goal.cost_range
        total = total + 0.01 * torch.nn.functional.softshrink(drives, SATURATED).abs().sum((1, 2))
        return total + self._limit_loss(states) if self.limits.columns else total

    def _limit_loss(self, states: Tensor) -> Tensor:
        """The ramps give a gradient. Past a limit the trial is over, which must never pay."""
        depth = self.limits.depth(states).abs()
        ended = (depth > 1).any(-1).cumsum(1).bool()
        return 2 * torch.log1p(depth.square()).sum((1, 2)) + 2 * ended.sum(1)
