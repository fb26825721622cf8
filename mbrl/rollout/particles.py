"""Particles: each follows one plausible plant, from its own start and under its own noise."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.transition import Transition
from mbrl.policies.network import NetworkPolicy
from mbrl.system.memory import Memory

FAR = 1e6  # states are held within this many of their scales, so that no number overflows


@dataclass(frozen=True)
class Particles:
    """Everything random in p rollouts of T steps, so that these are a function of the policy."""

    transition: Transition
    start: Array  # (p, size)
    sensor: Array  # (p, T, size): added to what the policy sees
    process: Array  # (p, T, size): added to the next state
    origin: Array  # (size,)
    scale: Array  # (size,)
    memory: Memory

    @classmethod
    def draw(
        cls, model: ForwardModel, start: Array, horizon: int, rng: np.random.Generator
    ) -> Self:
        """One particle from each extended state in `start` (p, size)."""
        fit, memory = model.fitted, model.memory
        shape = len(start), horizon, model.spec.n_states
        # The policy's derived velocities and memory hold differences of noisy readings, and the
        # actions as they were.
        readings = fit.sensor_sd * rng.standard_normal(shape)
        if model.estimator is None:
            readings = model.spec.derive(readings, memory.derived)
        sensor = readings
        if memory.size > shape[2]:
            idle = np.zeros((len(start), horizon - 1, model.spec.n_actions))
            sensor = memory.extend(readings, idle, idle.sum(1))
        enter = memory.shift()[1] @ fit.kinematics.coupling
        process = (fit.process_sd * rng.standard_normal(shape)) @ enter.T
        transition = model.draw(len(start), rng)
        return cls(transition, start, sensor, process, fit.origin, fit.scale, memory)

    @classmethod
    def nominal(cls, model: ForwardModel, start: Array, horizon: int) -> Self:
        """As `draw`, but each follows the model's mean, without noise."""
        fit, none = model.fitted, np.zeros((len(start), horizon, model.memory.size))
        return cls(model.transition(), start, none, none, fit.origin, fit.scale, model.memory)

    def sensor_under(self, pushes: Array) -> Array:
        """`sensor`, less any `pushes` (p, T, m) in memory: a policy recalls only what it sent."""
        still = np.zeros((*pushes.shape[:2], self.memory.spec.n_states))
        return self.sensor - self.memory.extend(still, pushes[:, :-1], 0 * pushes[:, 0])

    @property
    def bounds(self) -> Array:
        """(2, size)."""
        return self.origin + FAR * np.outer([-1, 1], self.scale)


class Rollout(NamedTuple):
    """Paths that are differentiable in the policy network's parameters."""

    states: Tensor  # (p, T + 1, size)
    pre_tanh: Tensor  # (p, T, m)


class Simulator(Protocol):
    """Rolls policies out on one set of particles."""

    def __call__(
        self, policy: NetworkPolicy, clip: float = torch.inf, pushes: Tensor | None = None
    ) -> Rollout:
        """`clip` bounds, for each particle and step, the norm of the gradient in state / scale.

        Near a fork, such as a pole that may fall either way, one particle's gradient grows without
        bound and drowns the others. Clipping trades a little bias for that variance.

        `pushes` (p, T, m) are added to the actions, and the paths are differentiable in them too.
        """
