"""The target's two models, and what the forward one says of each action's effect."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel, Regressor
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import InverseDynamics, driven
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.regressors.kernels.mechanical import MechanicalKernel
from mbrl.models.selection.excitation import free_parts
from mbrl.rollout.linearise import MeanStep
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

INDUCING = 400
DISCREPANCY = 0.3  # the forward model is asked about the source's paths, far from its data
CLEAR = 5.0  # an effect counts as seen when it is this many standard errors
BATCH = 2000  # entries of Jacobians at a time, so that autograd's copies stay in the cache
LEAST_VARIANCE = 1e-100  # a state that always changes alike, such as a clock, has no noise


@runtime_checkable
class Mechanistic(Protocol):
    """A regressor that identifies equations of motion, which hold far from its data too."""

    def mechanism(self) -> Any: ...


def fit_forward(
    spec: SystemSpec, episodes: Sequence[Episode], regressor: Regressor | None
) -> Dynamics:
    """A model on `regressor`. Without one: a rigid body if that fits the data, and else a GP.

    A first trial seldom gets to where the source went, and a rigid body extrapolates best.
    """
    kernel = MechanicalKernel(spec, discrepancy=DISCREPANCY)
    own = regressor or GaussianProcess(INDUCING, kernel=kernel)
    return Dynamics(spec, own, Memory(spec), rigid_body=regressor is None).fit(episodes)


def fit_inverse(
    spec: SystemSpec, episodes: Sequence[Episode], regressor: Regressor | None
) -> InverseDynamics:
    own = regressor or GaussianProcess(INDUCING, kernel=MechanicalKernel(spec, lead=0.0))
    return InverseDynamics(spec, own).fit(episodes)


def effects(model: ForwardModel, states: Array, actions: Array) -> Array:
    """(T, n, m): the Jacobian of the next state in the action."""
    step, size = MeanStep(model.transition()), states.shape[1]
    batches = np.array_split(
        np.arange(len(states)), min(len(states), 1 + states.size * size // BATCH)
    )
    return np.vstack([step.linearise(states[b], actions[b])[1][..., size:] for b in batches])


def unidentified(model: ForwardModel, states: Array, actions: Array) -> list[str]:
    """The actions whose effect on the next state is lost in the noise."""
    spec, rows = model.spec, driven(model.spec)
    moved = effects(model, states, actions) * free_parts(spec, states, actions)[:, None]
    noise = model.fitted.noise[rows, None] + LEAST_VARIANCE
    clear = (np.square(moved).sum(0)[rows] / noise).sum(0) > CLEAR**2
    return [name for name, seen in zip(spec.actions, clear, strict=True) if not seen]
