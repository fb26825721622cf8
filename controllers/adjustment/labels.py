"""Labels: the action with which the target would make each step that the source made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from mbrl.episode import Episode
from mbrl.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import InverseDynamics, driven, transitions

LEEWAY = 10.0  # the forward model may move a label this many times the inverse one's variance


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

        G is ∂f/∂u, and P and R are the two models' variances. The inverse model extrapolates
        better, but its answer is arbitrary for a step that no action makes, as noise or an
        unpowered joint's friction asks for. The forward model then finds the nearest that one does.
        """
        spec, rows = inverse.spec, driven(inverse.spec)
        states, source_actions, after = transitions(source)
        after = states + spec.difference(after, states)
        guess = inverse.predict(states, after)
        reached = forward.step(states, guess.mean)
        sd = np.sqrt(reached.variance[:, rows, None])
        leeway = np.sqrt(LEEWAY * guess.variance)
        slope = effects(forward, states, guess.mean)[:, rows] * leeway[:, None] / sd
        miss = (after - reached.mean)[:, rows, None] / sd
        step = np.linalg.solve(slope.mT @ slope + np.eye(spec.n_actions), slope.mT @ miss)[..., 0]
        assert inverse.noise is not None
        doubt = (guess.variance - inverse.noise).clip(0)
        return cls(states, source_actions, after, guess.mean + leeway * step, doubt)


def effects(model: Dynamics, states: Array, actions: Array) -> Array:
    """(T, n, m): the slope of the next state in each action, across a tenth of its range."""
    step, x, u = model.transition(), torch.tensor(states), torch.tensor(actions)
    nudges = torch.tensor(np.diag(model.spec.actuators.reach / 10))
    slopes = [(step(x, u + nudge) - step(x, u - nudge)) / (2 * nudge.sum()) for nudge in nudges]
    return torch.stack(slopes, -1).numpy()
