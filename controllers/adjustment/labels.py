"""Labels: the action with which the target would make each step that the source made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.adjustment.models import LEAST_VARIANCE, HeldAction
from mbrl.core.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import InverseDynamics, driven, transitions
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

PRIOR_INFLATION = 10.0  # P, as a multiple of the inverse model's variance
MECHANISM_STEPS = 3  # of Gauss-Newton: its next state is nearly linear in the motors' output


@dataclass(frozen=True)
class Labels:
    """The source's T transitions in the order of time, each with the target's action for it."""

    episodes: Sequence[Episode]  # that they are the steps of
    states: Array  # (T, n)
    source_actions: Array  # (T, mₛ)
    next_states: Array  # (T, n), with angles continued from `states`
    actions: Array  # (T, m): for a mechanism, the motors' outputs. They may lie outside the limits.
    variance: Array  # (T, m): from what the inverse model doesn't know, without the noise

    @classmethod
    def of(cls, source: Sequence[Episode], inverse: InverseDynamics, forward: Dynamics) -> Self:
        """The inverse model's action u₀, moved by one Gauss-Newton step on the forward model f:

            u = u₀ + P Gᵀ (G P Gᵀ + R)⁻¹ (x′ − f(x, u₀))

        G is ∂f/∂u, and P and R are the two models' variances. An inverse GP extrapolates better
        than a forward one, but its answer is arbitrary for a step that no action makes, as noise
        asks for. The forward model then finds the nearest that one does. A mechanism extrapolates
        best of all, so with one P is the whole range of the actions.
        """
        if forward.mechanism is not None:
            source = [_with_true_velocities(forward.spec, episode) for episode in source]
        states, source_actions, after = transitions(source)
        after = inverse.spec.space.nearest(after, states)
        held, actuators = HeldAction(forward, source, linear_motors=True), forward.spec.actuators
        if forward.mechanism is not None:
            actions = np.tile(actuators.resting_action, (len(states), 1))
            prior_sd = np.full_like(actions, actuators.reach)
            for _ in range(MECHANISM_STEPS):
                actions, epistemic = _gauss_newton(held, actions, after, prior_sd)
        else:
            assert inverse.noise is not None
            guess = inverse.predict(states, after)
            prior_sd = np.sqrt(PRIOR_INFLATION * guess.variance)
            actions, _ = _gauss_newton(held, guess.mean, after, prior_sd)
            epistemic = (guess.variance - inverse.noise).clip(0)
        return cls(source, states, source_actions, after, actions, epistemic)


def _with_true_velocities(spec: SystemSpec, episode: Episode) -> Episode:
    """A derived velocity is half a step old. The mean with the next is a central difference."""
    states, derived = episode.observations.copy(), spec.index(episode.derived)
    states[1:-1, derived] = (states[1:-1, derived] + states[2:, derived]) / 2
    return Episode(states, episode.actions)


def _gauss_newton(
    held: HeldAction, actions: Array, after: Array, prior_sd: Array
) -> tuple[Array, Array]:
    """Actions (T, m) that lead nearer to `after`, and their epistemic variance."""
    rows, reached = driven(held.model.spec), held.step(actions)
    variance = reached.variance[:, rows] + LEAST_VARIANCE
    slope = held.effects(actions)[:, rows] * prior_sd[:, None]
    weighted = slope.mT / variance[:, None]
    gain = prior_sd[..., None] * np.linalg.solve(
        weighted @ slope + np.eye(slope.shape[-1]), weighted
    )
    epistemic = (variance - held.model.fitted.noise[rows]).clip(0)
    miss = (after - reached.mean)[:, rows]
    return actions + np.einsum("tmn,tn->tm", gain, miss), np.einsum(
        "tmn,tn->tm", gain**2, epistemic
    )
