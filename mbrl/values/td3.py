"""The residual head as the critic of Stable-Baselines3's TD3: `TD3(ResidualTD3Policy, env)`."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from mbrl.core.errors import import_extra
from mbrl.values.heads import Residual

if not TYPE_CHECKING:
    import_extra("stable_baselines3", "baselines")

from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.td3.policies import TD3Policy


class ResidualCritic(ContinuousCritic):
    """Twin critics with `Residual` heads, whose range of values follows the targets.

    TD3 has no hook for a loss: it takes the mean squared error of what `forward` returns. That
    error's gradient gives the targets away, so the backward pass swaps in the head's own loss.

    Attributes:
        followers: the critics that trail this one, and so must keep its range.
    """

    range: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        for network in self.q_networks:
            network[-1] = nn.Linear(network[-1].in_features, Residual.width)  # type: ignore[index, operator]
        self.register_buffer("range", torch.tensor([-1.0, 1.0]))
        self.followers: list[ResidualCritic] = []
        self.targets: Tensor | None = None  # of the last backward pass

    @property
    def head(self) -> Residual:
        return Residual(*self.range.tolist())

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        if self.targets is not None:
            self._cover(float(self.targets.min()), float(self.targets.max()))
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.share_features_extractor):
            features = self.extract_features(obs, self.features_extractor)
        both = torch.cat([features, actions], dim=1)
        return tuple(_OwnLoss.apply(network(both), self) for network in self.q_networks)

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        """The first critic's values (n, 1), with their true gradient, which the actor climbs."""
        return self.head.value(super().q1_forward(obs, actions))[:, None]

    @torch.no_grad()
    def _cover(self, low: float, high: float) -> None:
        former = self.head
        if (head := former.covering(low, high)) is former:
            return
        matrix, offset = (part.to(self.range) for part in head.conversion(former))
        for critic in self, *self.followers:
            critic.range.copy_(torch.tensor([head.low, head.high]))
            for network in critic.q_networks:
                last: Any = [*network.children()][-1]
                last.weight.copy_(matrix.T @ last.weight)
                last.bias.copy_(last.bias @ matrix + offset)


class _OwnLoss(torch.autograd.Function):
    """The values (n, 1) of a head's outputs. Under a mean squared error, it learns by its loss."""

    @staticmethod
    def forward(context: Any, outputs: Tensor, critic: ResidualCritic) -> Tensor:
        values = critic.head.value(outputs)[:, None]
        context.save_for_backward(outputs, values)
        context.critic = critic
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (outputs, values), critic = context.saved_tensors, context.critic
        critic.targets = (values - gradient * len(values) / 2)[:, 0]
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            loss = critic.head.loss(outputs, critic.targets)
        return torch.autograd.grad(loss, outputs)[0], None


class ResidualTD3Policy(TD3Policy):
    """TD3's policy with `ResidualCritic`s. For images, name a `features_extractor_class`."""

    def make_critic(self, features_extractor: Any = None) -> ResidualCritic:
        arguments = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return ResidualCritic(**arguments).to(self.device)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.critic.followers = [self.critic_target]  # type: ignore[assignment]
