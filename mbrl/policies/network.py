"""A policy made of a torch module, which gradients can improve."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import given
from mbrl.models.estimator import Estimator
from mbrl.policies.base import StatePolicy
from mbrl.policies.classic import ClassicNetwork, sine_squash
from mbrl.policies.networks import ScheduledNetwork
from mbrl.policies.setpoints import SetPoints
from mbrl.system.memory import Memory
from mbrl.system.rotations import Values, like, module_of
from mbrl.system.spec import SystemSpec


class NetworkPolicy(StatePolicy, kind="NetworkPolicy"):
    """action = middle + reach · tanh(network(features)), which can't leave the limits.

    The features are (state − origin) / scale, except that each angle gives its sine in its place
    and its cosine at the end.

    Args:
        memory: what the policy remembers, or just the spec.
        network: a built-in network, or any float64 module from (..., f) to (..., m).
        origin, scale: (size,); 0 and 1 by default.
        setpoints, aims: the ranges of movable goals, and the present set-points: (g,), or (p, g)
            for p particles. They are the last features.
        estimator: finds the state from the readings, where a stack of them doesn't show it.
        shift: (size, size) how far the origin moves with each state that is context, such as a
            goal. The features are then errors from that goal.
    """

    def __init__(
        self,
        memory: Memory | SystemSpec,
        network: nn.Module,
        origin: Array | None = None,
        scale: Array | None = None,
        setpoints: SetPoints | None = None,
        aims: Array | None = None,
        estimator: Estimator | None = None,
        shift: Array | None = None,
    ) -> None:
        super().__init__(memory if isinstance(memory, Memory) else Memory(memory), estimator)
        self.network, self._space, self.shift = network, self.memory.space, shift
        self.origin = self._space.select(0.0, 0.0 if origin is None else origin)
        self.scale = self._space.select(1.0, 1.0 if scale is None else scale)
        self.setpoints = setpoints or SetPoints({}, np.zeros((0, self.memory.size)))
        self.aims = np.zeros(len(self.setpoints)) if aims is None else aims

    @property
    def n_features(self) -> int:
        return self._space.feature_size + len(self.setpoints)

    def set_goal(self, goal: Mapping[str, float]) -> None:
        """Move goals within the ranges that the policy was learned for. `reset` keeps them."""
        self.aims = self.setpoints.normalised(goal, self.aims)

    def parameters(self) -> list[nn.Parameter]:
        """Those of the network that may be trained."""
        return [parameter for parameter in self.network.parameters() if parameter.requires_grad]

    def features(self, states: Values) -> Values:
        """(..., size) to (..., f). A policy without memory takes any extended state."""
        own: Any = states[..., : len(self.scale)]
        origin = self.origin + self.aims @ self.setpoints.shift
        if self.shift is not None:
            own = own - (own - like(own, self.origin)) @ like(own, self.shift)
        features = self._space.features((own - like(own, origin)) / like(own, self.scale))
        if not self.setpoints:
            return features
        xp, shape = module_of(own), (*own.shape[:-1], len(self.setpoints))
        return xp.concatenate([features, xp.broadcast_to(like(own, self.aims), shape)], -1)

    def pre_tanh(self, states: Tensor) -> Tensor:
        """The network's outputs (..., m)."""
        return self.network(self.features(states))

    def squash(self, pre_tanh: Tensor) -> Tensor:
        """The actions (..., m) for these pre-tanh actions."""
        middle, reach = map(pre_tanh.new_tensor, (self.actuators.middle, self.actuators.reach))
        shares = (
            sine_squash(pre_tanh) if isinstance(self.network, ClassicNetwork) else pre_tanh.tanh()
        )
        return torch.addcmul(middle, reach, shares)

    def act(self, state: Array) -> Array:
        if isinstance(self.network, ScheduledNetwork):
            shares = np.tanh(self.network.on_array(self.features(state)))
            return self.actuators.middle + self.actuators.reach * shares
        with torch.inference_mode():
            return self.squash(self.pre_tanh(torch.tensor(state[None])))[0].numpy()

    def state(self) -> dict[str, Any]:
        names = "memory", "origin", "scale", "setpoints", "aims", "estimator", "shift"
        plain = {name: getattr(self, name) for name in names}
        return {**plain, "network": given("network", self.network)}


def check_network(network: nn.Module, spec: SystemSpec) -> nn.Module:
    """A float64 copy of a user's module, once it is seen to have the right inputs and outputs."""
    inputs = spec.space.feature_size
    contract = (
        f"The network must be a torch module from {inputs} features (the states, and one more for "
        f"each angle) to {spec.n_actions} outputs"
    )
    try:
        own = copy.deepcopy(network).double().eval()
        shape = own(torch.zeros(2, inputs, dtype=torch.float64)).shape
    except (AttributeError, RuntimeError, TypeError) as error:
        raise InputError(f"{contract}, but it failed: {error}") from error
    if shape != (2, spec.n_actions):
        raise InputError(f"{contract}, but for 2 rows it returned the shape {tuple(shape)}.")
    return own
