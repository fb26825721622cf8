"""From plans to policies that follow them, and from one policy to another network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mbrl.angles import embed
from mbrl.models.dynamics import Dynamics
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import LinearNetwork, RBFNetwork
from mbrl.search.planner import Plan

LAWS = 32  # the most that one plan adds to a network
WIDTH = 0.6  # of a basis function, as a share of the usual distance between neighbours


def follow(model: Dynamics, hold: Plan, plans: Sequence[Plan]) -> NetworkPolicy:
    """An RBF policy that joins the nearest of `plans`, follows it, and holds the goal."""
    laws = [_laws(model, plan) for plan in [hold, *plans]]
    gaps = torch.cat([anchors.diff(dim=0).norm(dim=1) for anchors, _, _ in laws])
    width = WIDTH * max(gaps.median().item() if len(gaps) else 1.0, 0.05)
    anchors, drives, gains = map(torch.cat, zip(*laws, strict=True))
    network = RBFNetwork(anchors, drives, gains, torch.full_like(anchors[0], np.log(width)))
    return NetworkPolicy(model.memory, network, model.fitted.origin, model.fitted.scale)


def linear(model: Dynamics, hold: Plan) -> NetworkPolicy:
    """A linear policy that holds the goal."""
    (anchor,), (drive,), (gain,) = _laws(model, hold)
    network = LinearNetwork(gain.clone(), drive - gain @ anchor)
    return NetworkPolicy(model.memory, network, model.fitted.origin, model.fitted.scale)


def imitate(
    policy: NetworkPolicy, states: Tensor, drives: Tensor, rng: np.random.Generator
) -> None:
    """Fit `policy`'s network to the drives (n, m) wanted in extended `states` (n, size)."""
    features, drives = policy.features(states), drives.clamp(-3, 3)

    def loss() -> Tensor:
        rows = rng.integers(len(features), size=256)
        return torch.nn.functional.smooth_l1_loss(
            policy.network(features[rows]), drives[rows], beta=0.1
        )

    TorchObjective(loss, policy.parameters()).minimize(Adam(1500, 0.02))


def _laws(model: Dynamics, plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
    """A plan's anchors, drives and gains in a policy's features, thinned evenly along its path."""
    is_angle, scale = model.memory.is_angle, model.fitted.scale
    states = torch.tensor((plan.states - ~is_angle * model.fitted.origin) / scale)
    anchors, gains = embed(states, is_angle), torch.tensor(plan.gains * scale)
    # Near an angle a, θ − a ≈ cos a (sin θ − sin a) − sin a (cos θ − cos a).
    on_sines = torch.where(torch.tensor(is_angle), states.cos(), 1)[:, None] * gains
    on_cosines = (-states.sin()[:, None] * gains)[..., is_angle]
    kept = np.arange(len(anchors))
    if len(kept) > LAWS:
        travelled = np.append(0, anchors.diff(dim=0).norm(dim=1).cumsum(0))
        kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], LAWS)))
    return (
        anchors[kept],
        torch.tensor(plan.drives)[kept],
        torch.cat([on_sines, on_cosines], -1)[kept],
    )
