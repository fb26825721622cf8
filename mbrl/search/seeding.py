"""From plans to policies that follow them, and from one policy to another network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.models.dynamics import Dynamics
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.classic import ClassicNetwork
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import LinearNetwork, RBFNetwork
from mbrl.policies.setpoints import SetPoints
from mbrl.search.goal import Goal
from mbrl.search.planner import Plan, Planner
from mbrl.system.actuators import Limits as Ranges
from mbrl.system.angles import embed

LAWS = 48  # the most that one plan adds to a network
WIDTH = 0.25  # of a basis function, as a share of the usual distance between neighbours


class Seeder:
    """Builds policies on `planner`'s plans. `ends` holds the two extreme goals of each range."""

    def __init__(
        self, model: Dynamics, planner: Planner, goals: Ranges, ends: Sequence[Sequence[Goal]]
    ) -> None:
        self.model, self.hold, size = model, planner.hold, model.memory.size
        rows = [[planner.rows(goal.state, goal.action) for goal in pair] for pair in ends]
        slopes = np.diff(np.reshape(rows, (len(goals), 2, len(planner.target))), axis=1)[:, 0] / 2
        self.setpoints = SetPoints(goals, slopes[:, :size] * model.fitted.scale)
        self._on_aims = torch.tensor(slopes[:, size:].T)

    def follow(self, plans: Sequence[Plan]) -> NetworkPolicy:
        """An RBF policy that joins the nearest of `plans`, follows it, and holds the goal."""
        laws = [self._laws(plan) for plan in [self.hold, *plans]]
        gaps = torch.cat([anchors.diff(dim=0).norm(dim=1) for anchors, _, _ in laws])
        width = WIDTH * max(gaps.median().item() if len(gaps) else 1.0, 0.05)
        anchors, drives, gains = map(torch.cat, zip(*laws, strict=True))
        return self._policy(
            RBFNetwork(anchors, drives, gains, torch.full_like(anchors[0], np.log(width)))
        )

    def linear(self) -> NetworkPolicy:
        """A linear policy that holds the goal."""
        (anchor,), (drive,), (gain,) = self._laws(self.hold)
        return self._policy(LinearNetwork(gain.clone(), drive - gain @ anchor))

    def _policy(self, network: nn.Module) -> NetworkPolicy:
        fit = self.model.fitted
        return NetworkPolicy(fit.memory, network, fit.origin, fit.scale, self.setpoints)

    def _laws(self, plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
        """A plan's anchors, drives and gains in a policy's features, thinned along its path."""
        is_angle, fit = self.model.memory.is_angle, self.model.fitted
        states = torch.tensor((plan.states - ~is_angle * fit.origin) / fit.scale)
        anchors = nn.functional.pad(embed(states, is_angle), (0, len(self.setpoints)))
        # Near an angle a, θ − a ≈ cos a (sin θ − sin a) − sin a (cos θ − cos a).
        gains = torch.tensor(plan.gains * fit.scale)
        on_sines = torch.where(torch.tensor(is_angle), states.cos(), 1)[:, None] * gains
        on_cosines = (-states.sin()[:, None] * gains)[..., is_angle]
        gains = torch.cat([on_sines, on_cosines, self._on_aims.expand(len(gains), -1, -1)], -1)
        kept = np.arange(len(anchors))
        if len(kept) > LAWS:
            travelled = np.append(0, anchors.diff(dim=0).norm(dim=1).cumsum(0))
            kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], LAWS)))
        return anchors[kept], torch.tensor(plan.drives)[kept], gains[kept]


def imitate(
    policy: NetworkPolicy, states: Tensor, drives: Tensor, rng: np.random.Generator
) -> None:
    """Fit `policy`'s network to act as tanh(`drives`) (n, m) in extended `states` (n, size)."""
    features, drives = policy.features(states), drives.clamp(-3, 3)
    if isinstance(policy.network, ClassicNetwork):
        drives = 1.1 * (drives / 1.5).tanh()  # where its sine squashing gives nearly the same

    def loss() -> Tensor:
        rows = rng.integers(len(features), size=256)
        return nn.functional.smooth_l1_loss(policy.network(features[rows]), drives[rows], beta=0.1)

    TorchObjective(loss, policy.parameters()).minimize(Adam(1500, 0.02))
