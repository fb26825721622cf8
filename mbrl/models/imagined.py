"""Steps that a mechanism would take where its logs never went.

A real rig's logs trace a few thin paths, along which states and actions move together. A GP can't
tell their effects apart, and Lagrange's equations can. So those are fitted to the logs, and the GP
learns their steps as weak evidence beside the real ones. It stays a plain GP, which every rollout,
planner and export takes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.errors import Array
from mbrl.models.steps import Steps, model_inputs

COUNT = 3000
WORTH = 1000  # together, they count as this many real steps
REACH = 1.0  # how far they stray from the real ones, at most, in the data's standard deviations
STICKING = 0.1  # dry friction changes its sign within this share of a velocity's spread
FITTED_ROWS = 1000


@dataclass(frozen=True)
class Imagined:
    """A regressor's inputs (k, i) and targets (k, o), and the equations' mean square error (o,)."""

    inputs: Tensor
    targets: Tensor
    misfit: Tensor

    @property
    def variance(self) -> Tensor:
        """(k, o)."""
        return (self.misfit * COUNT / WORTH).expand_as(self.targets)

    @classmethod
    def of(cls, steps: Steps) -> Self | None:
        """For `steps` whose memory holds no changes. None, if they can't be a mechanism's."""
        from mbrl.models.mechanics import identification, rigid_body  # numba is slow to import

        memory, kinematics, spec = steps.memory, steps.kinematics, steps.memory.spec
        if memory.derived or not rigid_body.is_mechanism(spec):
            return None
        real, n = np.c_[steps.states, steps.actions][steps.rows], spec.n_states
        form, spread = identification.form_of(spec, real), real.std(0)
        joints, sticking = len(form.velocities), STICKING * form.scale[form.velocities]

        def with_friction(rows: Array) -> Array:
            """The direction of each joint's motion acts on it as a further action would."""
            return np.c_[rows, np.tanh(rows[:, form.velocities] / sticking)]

        pushes = np.where(spread[n:] > 0, spread[n:], np.inf)  # what never varied has no effect
        form = form._replace(scale=np.r_[form.scale[:n], pushes, np.ones(joints)])
        # Friction acts within a joint. Terms across joints would only stand in for inertia.
        forces, own = np.ones((joints, len(form.scale) + 1), bool), np.eye(joints, dtype=bool)
        forces[:, form.velocities] = forces[:, -1 - joints : -1] = own
        # On an angle a constant force would stand in for gravity, unless it offsets an action.
        forces[:, -1] = ~spec.is_angle[form.positions] | (spec.actuators.low >= 0).any()
        coefficients, _, _ = identification.identify(
            form, spec.is_angle, with_friction(real), steps.after[steps.rows], forces, FITTED_ROWS
        )

        def targets(rows: Array) -> Tensor:
            (after,) = identification.predict_steps(form, coefficients[None], with_friction(rows))
            open_part = after - rows[:, :n] - rows[:, :n] @ kinematics.drift.T
            return torch.tensor(open_part @ kinematics.uncoupling[kinematics.learned].T)

        rng = np.random.default_rng(0)
        strays = rng.uniform(0, REACH, (COUNT, 1)) * rng.standard_normal((COUNT, len(spread)))
        rows = rng.choice(real, COUNT) + spread * strays
        guessed = targets(rows)
        # Far from the data, the fitted inertia may fail to be positive.
        sane = (guessed.abs() <= 3 * steps.targets.abs().amax(0)).all(1).numpy()
        if sane.mean() < 0.5:
            return None
        inputs = model_inputs(memory, *np.hsplit(rows[sane], [memory.size]))
        return cls(inputs, guessed[sane], (steps.targets - targets(real)).square().mean(0))
