"""The rollout in plain torch: any policy network, any model, any device."""

from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Particles, Rollout


class TorchSimulator:
    """A `Simulator` under autograd. It computes on `device`, and returns paths on the CPU."""

    def __init__(self, particles: Particles, device: torch.device | str = "cpu") -> None:
        self.particles, self.transition = particles, particles.transition.to(device)
        self.start, self.sensor, self.process, self.bounds, self.scale = (
            torch.tensor(getattr(particles, name), device=device)
            for name in ("start", "sensor", "process", "bounds", "scale")
        )

    def __call__(
        self, policy: NetworkPolicy, clip: float = torch.inf, pushes: Tensor | None = None
    ) -> Rollout:
        def shorten(gradient: Tensor) -> Tensor:
            length = (gradient * self.scale).norm(dim=-1, keepdim=True)
            return gradient / (length / clip).clamp(min=1)

        weights = {
            name: w.to(self.start.device)
            for name, w in policy.network.state_dict(keep_vars=True).items()
        }
        moved = self.start.device.type != "cpu"
        network = partial(functional_call, policy.network, weights) if moved else policy.network
        states, pre_tanh, sensor = [self.start], [], self.sensor
        if pushes is not None:
            sensor = sensor.new_tensor(self.particles.sensor_under(pushes.numpy(force=True)))
        for t, process in enumerate(self.process.unbind(1)):
            pre_tanh.append(network(policy.features(states[-1] + sensor[:, t])))
            action = policy.squash(pre_tanh[-1])
            if pushes is not None:
                action = action + pushes[:, t].to(action.device)
            state = self.transition(states[-1], action) + process
            states.append(state.clamp(*self.bounds))
            if state.requires_grad and clip < torch.inf:
                states[-1].register_hook(shorten)
        return Rollout(torch.stack(states, dim=1).cpu(), torch.stack(pre_tanh, dim=1).cpu())
