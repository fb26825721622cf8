"""Labels: the action with which the target would make each step that the source made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.adjustment.models import LEAST_VARIANCE, effects
from mbrl.core.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import InverseDynamics, driven, transitions
from mbrl.system.episode import Episode

PRIOR_INFLATION = 10.0  # P, as a multiple of the inverse model's variance
RIGID_STEPS = (
    2  # Gauss-Newton steps on a rigid body, whose next state is nearly linear in the action
)


@dataclass(frozen=True)
class Labels:
    """The source's T transitions in the order of time, each with the target's action for it."""

    states: Array  # (T, n)
    source_actions: Array  # (T, mₛ)
    next_states: Array  # (T, n), with angles continued from `states`
    actions: Array  # (T, m); they may lie outside the limits
    variance: Array  # (T, m): from what the inverse model doesn't know, without the noise

    @classmethod
    def of(cls, source: Sequence[Episode], inverse: InverseDynamics, forward: Dynamics) -> Self:
        """The inverse model's action u₀, moved by one Gauss-Newton step on the forward model f:

            u = u₀ + P Gᵀ (G P Gᵀ + R)⁻¹ (x′ − f(x, u₀))

        G is ∂f/∂u, and P and R are the two models' variances. An inverse GP extrapolates better
        than a forward one, but its answer is arbitrary for a step that no action makes, as noise
        asks for. The forward model then finds the nearest that one does. A rigid body extrapolates
        best of all, so with one P is the whole range of the actions.
        """
        states, source_actions, after = transitions(source)
        after = inverse.spec.space.nearest(after, states)
        guess = inverse.predict(states, after)
        if forward.mechanism is not None:
            actions, prior_sd = guess.mean, np.full_like(guess.mean, inverse.spec.actuators.reach)
            for _ in range(RIGID_STEPS):
                actions, epistemic = _gauss_newton(forward, states, actions, after, prior_sd)
        else:
            assert inverse.noise is not None
            actions, _ = _gauss_newton(
                forward, states, guess.mean, after, np.sqrt(PRIOR_INFLATION * guess.variance)
            )
            epistemic = (guess.variance - inverse.noise).clip(0)
        return cls(states, source_actions, after, actions, epistemic)


def _gauss_newton(
    forward: Dynamics, states: Array, actions: Array, after: Array, prior_sd: Array
) -> tuple[Array, Array]:
    """Actions (T, m) that lead nearer to `after`, and their epistemic variance."""
    rows, reached = driven(forward.spec), forward.step(states, actions)
    variance = reached.variance[:, rows] + LEAST_VARIANCE
    slope = effects(forward, states, actions)[:, rows] * prior_sd[:, None]
    weighted = slope.mT / variance[:, None]
    gain = prior_sd[..., None] * np.linalg.solve(
        weighted @ slope + np.eye(slope.shape[-1]), weighted
    )
    epistemic = (variance - forward.fitted.noise[rows]).clip(0)
    miss = (after - reached.mean)[:, rows]
    return actions + np.einsum("tmn,tn->tm", gain, miss), np.einsum(
        "tmn,tn->tm", gain**2, epistemic
    )
