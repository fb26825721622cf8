"""The choice between the compiled rollout and the torch one."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch

from mbrl.core.errors import Array
from mbrl.models.compiled.packing import can_pack
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import ScheduledNetwork
from mbrl.rollout.compiled import CompiledSimulator
from mbrl.rollout.particles import Particles, Rollout
from mbrl.rollout.reference import TorchSimulator

FINE = 1 / 3  # the particles' step on a fast clock, as a share of that of a plan


@dataclass(frozen=True)
class Engine:
    """How a search computes. "compiled" leaves other devices and users' own parts to torch."""

    rollouts: Literal["compiled", "torch"] = "compiled"
    device: str = "cpu"
    particles: int = 32
    iterations: int = 240


@dataclass
class Batch:
    """Particles that any policy can run on, each with its own `setpoints` (p, g) if given.

    Any `pushes` (p, T, m) are added to their actions.
    """

    particles: Particles
    engine: Engine
    setpoints: Array | None = None
    pushes: torch.Tensor | None = None

    def run(self, policy: NetworkPolicy, clip: float = torch.inf) -> tuple[Rollout, NetworkPolicy]:
        """The paths, and the policy as it was aimed."""
        if self.setpoints is not None and policy.setpoints:
            policy = copy.copy(policy)
            policy.aims = self.setpoints
        compiled = self._compiled if isinstance(policy.network, ScheduledNetwork) else None
        return (compiled or self._torch)(policy, clip, self.pushes), policy

    @cached_property
    def _compiled(self) -> CompiledSimulator | None:
        wanted = self.engine.rollouts == "compiled" and self.engine.device == "cpu"
        can = wanted and can_pack(self.particles.transition)
        return CompiledSimulator(self.particles) if can else None

    @cached_property
    def _torch(self) -> TorchSimulator:
        return TorchSimulator(self.particles, self.engine.device)
