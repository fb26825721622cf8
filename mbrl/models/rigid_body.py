"""The forward model of a rigid mechanism, and the test of whether a plant is one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from mbrl.core.errors import InputError
from mbrl.models.diagnostics import measure_fit
from mbrl.models.dynamics import Dynamics
from mbrl.models.expansion import Expansion
from mbrl.models.kinematics import Kinematics
from mbrl.models.mechanics.identification import MOST_JOINTS, is_mechanism
from mbrl.models.mechanics.mechanism import MechanismRegressor
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.steps import Steps, through
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

LEAST_STEPS = 8  # for each state: on fewer, the coefficients could fit any plant
# The most that its errors may be of a GP's. A true model passes its inputs' sensor noise on, and a
# GP smooths that away where the plant dwells, which alone is worth a factor of about √2.
TOLERANCE = 1.7
JUDGED_STEPS = 400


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
        steps = replace(Steps.of(episodes, Memory(self.spec)), kinematics=no_rule)
        regressor = MechanismRegressor(self.spec).fit(steps.inputs, steps.targets)
        advance = through(steps.memory, no_rule, regressor.mechanism())
        self._fit = measure_fit(steps, advance, regressor.noise, None)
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


def rigid_body_if_it_fits(gp: Dynamics, episodes: Sequence[Episode]) -> RigidBody | None:
    """A rigid-body model of `episodes`, if it explains them as well as `gp`, fitted on them, does.

    A GP can thread through any data, so it is judged on each step by its fit to the others. Dry
    friction, contacts, saturation and delay all fail this test, once they show in the data.
    """
    spec, count, regressor = gp.spec, sum(map(len, episodes)), gp.regressor
    plain = gp.memory == Memory(spec) and isinstance(gp.transition().function, Expansion)
    if not (
        plain
        and isinstance(regressor, GaussianProcess)
        and is_mechanism(spec)
        and count >= LEAST_STEPS * spec.n_states
    ):
        return None
    body, kinematics = RigidBody(spec).fit(episodes), gp.fitted.kinematics
    steps = replace(Steps.of(episodes, gp.memory), kinematics=kinematics)
    some = np.random.default_rng(1).permutation(len(steps.rows))[:JUDGED_STEPS]
    rows, inputs, fit = steps.rows[some], steps.inputs[some], regressor.fitted

    features, left_out = fit.posterior.features(fit.inputs(inputs))
    of_weights = torch.einsum("oab,nob->noa", fit.posterior.root, features).square().sum(-1)
    leverage = (of_weights / (fit.posterior.noise + left_out)).clamp(max=0.999)
    of_gp = ((steps.targets[some] - regressor.predict(inputs)) / (1 - leverage)).numpy()
    after = body.transition()(torch.tensor(steps.states[rows]), torch.tensor(steps.actions[rows]))
    of_body = (steps.after[rows] - after.numpy()) @ kinematics.uncoupling[kinematics.learned].T
    return body if (abs(of_body).mean(0) <= TOLERANCE * abs(of_gp).mean(0)).all() else None
