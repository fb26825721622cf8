"""The target's models, and what the forward one says of an action that is held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel, Prediction, Regressor
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.dynamics import Dynamics
from mbrl.models.grey_box import GreyBox
from mbrl.models.inverse import InverseDynamics, driven, transitions
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.regressors.kernels.mechanical import MechanicalKernel
from mbrl.models.selection.excitation import free_parts
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

INDUCING = 400
DISCREPANCY = 0.3  # the forward model is asked about the source's paths, far from its data
CLEAR = 5.0  # an effect counts as seen when it is this many standard errors
BATCH = 2000  # entries of Jacobians at a time, so that autograd's copies stay in the cache
TUMBLING = 0.5  # [rad] in a step
LEAST_VARIANCE = 1e-100  # a state that always changes alike, such as a clock, has no noise


def before_tumbling(spec: SystemSpec, episode: Episode) -> Episode:
    """A trial up to where a body spins out of control, faster than its readings can follow."""
    if not spec.places:
        return episode
    turns = spec.dt * np.linalg.norm(episode.observations[:, spec.places.spin], axis=1)
    end = int((turns > TUMBLING).argmax()) or len(episode)
    return Episode(episode.observations[: end + 1], episode.actions[:end], derived=episode.derived)


def fit_forward(
    spec: SystemSpec, episodes: Sequence[Episode], regressor: Regressor | None
) -> Dynamics:
    """A model on `regressor`. Without one: a mechanism if that fits the data, and else a GP.

    A first trial seldom gets to where the source went, and a mechanism extrapolates best.
    """
    if spec.body:
        return Dynamics(spec).fit(episodes)
    kernel = MechanicalKernel(spec, discrepancy=DISCREPANCY)
    own = regressor or GaussianProcess(INDUCING, kernel=kernel)
    return Dynamics(spec, own, rigid_body=regressor is None).fit(episodes)


def fit_inverse(
    model: Dynamics, episodes: Sequence[Episode], regressor: Regressor | None
) -> InverseDynamics:
    """Each step is paired with the action that arrives in it, after the `model`'s delay."""
    spec, delay = model.spec, model.delay
    own = regressor or GaussianProcess(INDUCING, kernel=MechanicalKernel(spec, lead=0.0))
    aligned = [
        Episode(e.observations[delay:], e.actions[: len(e) - delay])
        for e in episodes
        if len(e) > delay
    ]
    return InverseDynamics(spec, own).fit(aligned)


def unexplained_share(model: Dynamics, episodes: Sequence[Episode]) -> float:
    """The error in a step's change, without sensor noise, over the usual change: the largest."""
    if isinstance(model.core, GreyBox):
        return model.core.error_share
    fit, (before, _, after) = model.fitted, transitions(episodes)
    usual = np.square(model.spec.space.difference(after, before)).mean(0) + LEAST_VARIANCE
    return float(np.sqrt(fit.calibration * fit.process_sd**2 / usual)[driven(model.spec)].max())


class HeldAction:
    """The steps of some episodes, each under an action that has been held for long.

    Neither a delay nor a motor's lag then matters. With `linear_motors`, a mechanism loses its dead
    zones and saturation too, so that the action stands for the motors' output.
    """

    def __init__(
        self, model: Dynamics, episodes: Sequence[Episode], *, linear_motors: bool = False
    ) -> None:
        core = model.core
        if linear_motors and isinstance(core, GreyBox):
            mean = core.mechanism.mean
            coefficients = mean.coefficients.copy()
            coefficients[:, np.append(mean.layout.dead_zone, mean.layout.saturation)] = 0
            mean = replace(mean, coefficients=coefficients)
            core = replace(core, mechanism=replace(core.mechanism, mean=mean))
        self.model: ForwardModel = core
        spec, memory = model.spec, model.memory
        states = [
            memory.extend(e.observations, np.zeros((len(e), spec.n_actions)))[:-1] for e in episodes
        ]
        self._motion = np.vstack(states)[:, : spec.n_states * (1 + memory.changes)]

    def step(self, actions: Array) -> Prediction:
        """The next states (T, n) under `actions` (T, m)."""
        return self.model.step(self._extended(actions), actions)

    def effects(self, actions: Array) -> Array:
        """(T, n, m): the Jacobian of the next state in the action."""
        step, states = MeanStep(self.model.transition()), self._extended(actions)
        (count, m), n = actions.shape, self.model.spec.n_states
        batches = np.array_split(np.arange(count), min(count, 1 + states.size * n // BATCH))
        slopes = np.vstack([step.linearise(states[b], actions[b])[1] for b in batches])
        return slopes[:, :n, self._motion.shape[1] :].reshape(count, n, -1, m).sum(2)

    def _extended(self, actions: Array) -> Array:
        memory = self.model.memory
        return np.hstack([self._motion, *[actions] * (memory.motors + memory.actions)])


def unidentified(model: Dynamics, episodes: Sequence[Episode]) -> list[str]:
    """The actions whose effect on the next state is lost in the noise."""
    spec, rows, (states, actions, _) = model.spec, driven(model.spec), transitions(episodes)
    effects = HeldAction(model, episodes, linear_motors=True).effects(actions)
    moved = effects * free_parts(spec, states, actions)[:, None]
    noise = model.fitted.noise[rows, None] + LEAST_VARIANCE
    clear = (np.square(moved).sum(0)[rows] / noise).sum(0) > CLEAR**2
    return [name for name, seen in zip(spec.actions, clear, strict=True) if not seen]
