"""A mechanism and a residual, as the function of a `Transition`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.models.transition import Transition
from mbrl.system.memory import Memory
from mbrl.system.space import StateSpace


@dataclass(frozen=True)
class MechanismStep:
    """From (s, u) to the change of the state, and of any motors' outputs in s.

    The oldest action in the `memory` is the one that reaches the motors. The `residual` maps the
    features of the state and the motors' mean outputs to further accelerations (..., k).
    """

    mechanism: Mechanism
    memory: Memory
    residual: Callable[[Tensor], Tensor] | None = None

    @property
    def command(self) -> int:
        """Where that action stands in (s, u)."""
        return self.memory.size - self.memory.spec.n_actions * bool(self.memory.actions)

    @property
    def residual_effect(self) -> Array:
        """(n, k): the change of state that an acceleration makes in a step."""
        form, spec = self.mechanism.form, self.memory.spec
        places = np.eye(form.n_states, form.n_states + 1)  # the last column, at −1, is for none
        effect = places[:, form.velocities] * form.dt + places[:, form.positions] * form.dt**2 / 2
        # A regressor that doesn't know the heading can't say where a horizontal push points.
        turning = spec.places.with_velocity(spec.n_states).horizontal if spec.places else []
        return effect * ~np.isin(form.velocities, turning)

    @property
    def residual_space(self) -> StateSpace:
        """Of the state and the motors' outputs."""
        return self.memory.spec.space.extended(self.memory.hidden + self.memory.spec.n_actions)

    def split(self, rows: Tensor | Array) -> tuple:
        """The state, the motors' outputs and their commands, in (s, u) rows (..., size + m)."""
        n, m = self.mechanism.form.n_states, self.memory.spec.n_actions
        commands = rows[..., self.command : self.command + m]
        return rows[..., :n], rows[..., n : n + m] if self.memory.motors else commands, commands

    def __call__(self, rows: Tensor) -> Tensor:
        x, outputs, commands = self.split(rows)
        mean, last = self.mechanism.actuate(outputs, commands)
        change = self.mechanism.integrate(x, mean) - x
        if self.residual is not None:
            inputs = self.residual_space.features(torch.cat([x, mean], -1))
            change = change + self.residual(inputs) @ x.new_tensor(self.residual_effect.T)
        return torch.cat([change, last - outputs], -1) if self.memory.motors else change

    def transition(self) -> Transition:
        spec, carry = self.memory.spec, self.memory.shift()[0]
        effect = np.eye(self.memory.size, self.memory.motion + spec.n_actions * self.memory.motors)
        space = self.memory.space.extended(spec.n_actions)
        return Transition(torch.tensor(carry), torch.tensor(effect), space, self, embeds=False)
