"""From plans to policies that follow them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.models.base import ForwardModel
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import LinearNetwork, RBFNetwork
from mbrl.policies.setpoints import SetPoints
from mbrl.search.goal import Goal
from mbrl.search.planner import Trajectory, TrajectoryOptimiser
from mbrl.system.actuators import Limits

LAWS = 48  # the most that one plan adds to a network
SETTLED = 0.15  # the share of a motor's output that may be left after a step of a plan
WIDTH = 0.25  # of a basis function, as a share of the usual distance between neighbours


class Seeder:
    """Builds policies on `planner`'s plans. `ends` holds the two extreme goals of each range."""

    def __init__(
        self,
        model: ForwardModel,
        planner: TrajectoryOptimiser,
        goals: Limits,
        ends: Sequence[Sequence[Goal]],
    ) -> None:
        self.model, self.hold, self.memory = model, planner.hold, model.memory
        self.scale = planner.scale
        # A motor that settles within a step only echoes the last action. Feedback on that would
        # act on a time scale that depends on the control rate.
        n, size = model.memory.motion, model.memory.size
        if self.memory.motors and planner.persistence[n:].max() < SETTLED:
            self.memory = replace(self.memory, motors=False)
        rows = [[planner.rows(goal.state, goal.action) for goal in pair] for pair in ends]
        slopes = np.diff(np.reshape(rows, (len(goals), 2, len(planner.target))), axis=1)[:, 0] / 2
        self.setpoints = SetPoints(goals, (slopes[:, :size] * self.scale)[:, : self.memory.size])
        self._on_setpoints = torch.tensor(slopes[:, size:].T)

    def follow(self, plans: Sequence[Trajectory]) -> NetworkPolicy:
        """An RBF policy that joins the nearest of `plans`, follows it, and holds the goal."""
        laws = [self._laws(plan) for plan in [self.hold, *plans]]
        gaps = torch.cat([anchors.diff(dim=0).norm(dim=1) for anchors, _, _ in laws])
        width = WIDTH * max(gaps.median().item() if len(gaps) else 1.0, 0.05)
        anchors, pre_tanh, gains = map(torch.cat, zip(*laws, strict=True))
        return self._policy(
            RBFNetwork(anchors, pre_tanh, gains, torch.full_like(anchors[0], np.log(width)))
        )

    def linear(self) -> NetworkPolicy:
        """A linear policy that holds the goal."""
        anchor, pre_tanh, gain = (part[0] for part in self._laws(self.hold))
        return self._policy(LinearNetwork(gain.clone(), pre_tanh - gain @ anchor))

    def _policy(self, network: nn.Module) -> NetworkPolicy:
        fit, size = self.model.fitted, self.memory.size
        return NetworkPolicy(
            self.memory,
            network,
            fit.origin[:size],
            self.scale[:size],
            self.setpoints,
            None,
            self.model.estimator,
        )

    def _laws(self, plan: Trajectory) -> tuple[Tensor, Tensor, Tensor]:
        """A plan's anchors, pre-tanh actions and gains in a policy's features, thinned."""
        space, fit, size = self.memory.space, self.model.fitted, self.memory.size
        origin, scale = space.select(0.0, fit.origin[:size]), self.scale[:size]
        states = torch.tensor((plan.states[:, :size] - origin) / scale)
        anchors = nn.functional.pad(space.features(states), (0, len(self.setpoints)))
        gains = space.feature_gains(torch.tensor(plan.gains[..., :size] * scale), states)
        gains = torch.cat([gains, self._on_setpoints.expand(len(gains), -1, -1)], -1)
        kept = np.arange(len(anchors))
        if len(kept) > LAWS:
            travelled = np.append(0, anchors.diff(dim=0).norm(dim=1).cumsum(0))
            kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], LAWS)))
        return anchors[kept], torch.tensor(plan.pre_tanh)[kept], gains[kept]
