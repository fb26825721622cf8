"""Steps that a mechanism would take where its logs never went.

A real rig's logs trace a few thin paths, along which states and actions move together. A GP can't
tell their effects apart, and Lagrange's equations can. So those are fitted to the logs, and the GP
learns their steps beside the real ones. It stays a plain GP, which every rollout,
planner and export takes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.mechanics.friction import Equations
from mbrl.models.steps import Transitions, model_inputs

COUNT = 3000
WORTH = 4.0  # real steps each: those share errors, which would be learned as the plant's
REACH = 2.0  # how far they stray from the real ones, at most, in the data's standard deviations


@dataclass(frozen=True)
class PseudoObservations:
    """A regressor's inputs (k, i) and targets (k, o), and the equations' mean square error (o,).

    `signs` (joints, i) are the further inputs that their friction needs.
    """

    inputs: Tensor
    targets: Tensor
    model_error: Tensor
    signs: Tensor

    def variance(self, noise: Tensor) -> Tensor:
        """(k, o): what their variance is above that of real steps, `noise` (o,). It is negative."""
        return (noise * (1 / WORTH - 1)).expand_as(self.targets)

    @classmethod
    def of(cls, steps: Transitions) -> Self | None:
        """For `steps` whose memory holds no changes. None, if they can't be a mechanism's."""
        memory, kinematics, n = steps.memory, steps.kinematics, steps.memory.spec.n_states
        if (equations := Equations.fit(steps)) is None:
            return None

        def targets(rows: Array) -> Tensor:
            change = equations(rows) - rows[:, :n]
            open_part = change - rows[:, :n] @ kinematics.drift.T
            return torch.tensor(open_part @ kinematics.uncoupling[kinematics.learned].T)

        real, rng = np.c_[steps.states, steps.actions][steps.rows], np.random.default_rng(0)
        strays = rng.uniform(0, REACH, (COUNT, 1)) * rng.standard_normal((COUNT, real.shape[1]))
        rows = rng.choice(real, COUNT) + real.std(0) * strays
        guessed = targets(rows)
        # Far from the data, the fitted inertia may fail to be positive.
        sane = (guessed.abs() <= 3 * steps.targets.abs().amax(0)).all(1).numpy()
        if sane.mean() < 0.5:
            return None
        inputs = model_inputs(memory, *np.hsplit(rows[sane], [memory.size]))
        model_error = (steps.targets - targets(real)).square().mean(0)
        return cls(
            inputs, guessed[sane], model_error, torch.tensor(equations.signs(inputs.shape[1]))
        )
