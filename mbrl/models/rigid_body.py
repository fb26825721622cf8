"""The forward model of a rigid mechanism, and the test of whether a plant is one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from mbrl.core.errors import Array, InputError
from mbrl.models.diagnostics import measure_fit
from mbrl.models.dynamics import Dynamics
from mbrl.models.kinematics import Kinematics
from mbrl.models.mechanics.identification import MOST_JOINTS, is_mechanism
from mbrl.models.mechanics.mechanism import MechanismRegressor
from mbrl.models.selection.fitting import Selection
from mbrl.models.steps import Transitions, model_inputs, through
from mbrl.models.transition import Transition
from mbrl.models.weights import Regression, solve
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

LEAST_STEPS = 8  # for each state: on fewer, the coefficients could fit any plant
# The most that its errors may be of the other model's. A true model passes its inputs' sensor noise
# on, and a GP smooths that away where the plant dwells, which alone is worth a factor of about √2.
TOLERANCE = 1.7
JUDGED_STEPS = 400
FLAT = 100.0  # a prior this many times wider than the posterior has no say


class RigidBody(Dynamics, kind="RigidBody"):
    """`Dynamics` for a mechanism of up to four joints, with each position and velocity measured."""

    regressor: MechanismRegressor

    def __init__(self, spec: SystemSpec) -> None:
        if not is_mechanism(spec):
            raise InputError(
                f"A rigid-body model needs a spec of up to {MOST_JOINTS} positions, each with its "
                "measured velocity in `velocities`, and no other state. Use Dynamics for this one."
            )
        super().__init__(spec, MechanismRegressor(spec))

    def fit(self, episodes: Episode | Sequence[Episode]) -> Self:
        episodes, n = as_episodes(episodes, self.spec), self.spec.n_states
        if episodes[0].derived:
            raise InputError("A rigid-body model needs measured velocities. Use Dynamics here.")
        no_rule = Kinematics(np.zeros((n, n)), np.eye(n), np.ones(n, bool))  # it integrates itself
        steps = replace(Transitions.of(episodes, Memory(self.spec)), kinematics=no_rule)
        regressor = MechanismRegressor(self.spec).fit(steps.inputs, steps.targets)
        advance = through(steps.memory, no_rule, regressor.mechanism())
        self._fit = measure_fit(Selection(steps, regressor, regressor.fitted.noise), advance)
        self.regressor = regressor
        return self

    def transition(self) -> Transition:
        return through(self.memory, self.fitted.kinematics, self.regressor.mechanism())

    def state(self) -> dict[str, Any]:
        return {"regressor": self.regressor, "fit": self._fit}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        model = cls(state["regressor"].spec)
        model.regressor, model._fit = state["regressor"], state["fit"]
        return model


def rigid_body_if_it_fits(model: Dynamics, episodes: Sequence[Episode]) -> RigidBody | None:
    """A rigid-body model of `episodes`, if it predicts them as well as `model`, fitted on them.

    Both are judged on each step by their fit to the others. Dry friction, contacts, saturation and
    delay all fail this test, once they show in the data. A model with a user's physics is kept.
    """
    spec, fit, count = model.spec, model.fitted, sum(map(len, episodes))
    plain = model.memory == Memory(spec) and model.physics is None
    possible = plain and is_mechanism(spec) and count >= LEAST_STEPS * spec.n_states
    if not possible or fit.held_out_error is None:
        return None
    body, steps = RigidBody(spec).fit(episodes), Transitions.of(episodes, model.memory)
    rows = np.setdiff1d(steps.rows, fit.outliers)
    errors = _leave_one_out(body.regressor, steps, rows[:: -(-len(rows) // JUDGED_STEPS)])
    errors = errors @ fit.kinematics.uncoupling[fit.kinematics.learned].T
    return body if (abs(errors).mean(0) <= TOLERANCE * fit.held_out_error).all() else None


def _leave_one_out(regressor: MechanismRegressor, steps: Transitions, rows: np.ndarray) -> Array:
    """The errors (rows, n), each as if left out of the fit, linearised in the coefficients."""
    x = model_inputs(steps.memory, steps.states[rows], steps.actions[rows])
    errors = torch.tensor(steps.after[rows] - steps.states[rows]) - regressor.predict(x)
    sd = regressor.noise.sqrt().expand_as(errors).reshape(1, -1)
    slopes = regressor.sensitivities(x, regressor.fitted.root).flatten(0, 1)
    features, targets = FLAT * slopes / sd[..., None], errors.reshape(1, -1) / sd
    if not (features.isfinite().all() and targets.isfinite().all()):
        return np.full(errors.shape, np.nan)
    root = solve(features.mT @ features, targets @ features[0])[1]
    left_out, _ = Regression(features, targets, sd, root).leave_one_out(errors.reshape(-1, 1))
    return left_out.reshape(errors.shape).numpy()
