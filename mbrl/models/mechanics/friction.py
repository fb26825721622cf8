"""Lagrange's equations with dry friction, fitted to the logs of a real mechanism."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.equations import Form
from mbrl.models.mechanics.identification import form_of, identify, is_mechanism, predict_steps
from mbrl.models.steps import Transitions

STICKING = 0.1  # dry friction changes its sign within this share of a velocity's spread
SPANS = 1, 3  # [steps] over a longer span sensor noise biases less, and a mean action more
WORTH = 0.2  # of a logged step, whose error is mostly model error that its neighbours share
ROWS = 1000
FAR = 1e6  # in the states' scales: where a step that diverged is said to end


@dataclass(frozen=True)
class Equations:
    """A step from rows of a state, the actions remembered, and the action. No GP is involved."""

    form: Form
    coefficients: Array

    def __call__(self, rows: Array) -> Array:
        """(k, size + m) to the next states (k, n)."""
        inputs = np.c_[rows, self._directions(rows)]
        (after,) = predict_steps(self.form, self.coefficients[None], inputs)
        far = FAR * self.form.scale[: after.shape[1]]
        return np.fmax(np.fmin(after, far), -far)

    @classmethod
    def fit(cls, steps: Transitions) -> Self | None:
        """The fit that best predicts many steps ahead. None, if the spec is no mechanism's."""
        spec, n, horizon = steps.memory.spec, steps.memory.spec.n_states, steps.horizon
        if steps.memory.derived or not is_mechanism(spec) or not len(steps.starts(horizon)):
            return None
        real = np.c_[steps.states, steps.actions][steps.rows]
        form, spread = form_of(spec, real), real.std(0)[n:]
        pushes = np.where(spread > 0, spread, np.inf)  # what never varied has no effect
        scale = np.r_[form.scale[:n], pushes, np.ones(n // 2)]
        blank = cls(form._replace(scale=scale), np.zeros(0))
        fits = [blank._fitted(steps, span) for span in SPANS if span <= horizon]
        return min(fits, key=lambda fit: fit._loss(steps, horizon))

    def signs(self, width: int) -> Array:
        """S (joints, `width`) such that friction opposes tanh(S x), if x begins with the state."""
        velocities = self.form.velocities
        return np.eye(width)[velocities] / (STICKING * self.form.scale[velocities, None])

    def _directions(self, states: Array) -> Array:
        """The direction of each joint's motion, which acts on it as a further action would."""
        return np.tanh(states @ self.signs(states.shape[-1]).T)

    def _fitted(self, steps: Transitions, span: int) -> Self:
        """Fitted to stretches of `span` steps, each taken as one step under its mean forces."""
        spec, form, n = steps.memory.spec, self.form, steps.memory.spec.n_states
        # Friction acts within a joint. Terms across joints would only stand in for inertia.
        forces, own = np.ones((n // 2, len(form.scale) + 1), bool), np.eye(n // 2, dtype=bool)
        forces[:, form.velocities] = forces[:, -1 - n // 2 : -1] = own
        # On an angle a constant force would stand in for gravity, unless it offsets an action.
        forces[:, -1] = spec.space.select((spec.actuators.low >= 0).any(), True)[form.positions]

        rows, after = _stretches(steps, span)
        moving = rows[..., :n] if span == 1 else (rows[..., :n] + after) / 2
        inputs = np.c_[rows[0, :, :n], rows[..., n:].mean(0), self._directions(moving).mean(0)]
        longer = form._replace(dt=span * form.dt)
        found = identify(longer, spec.space, inputs, after[-1], forces, ROWS, WORTH, centred=True)
        return replace(self, coefficients=found[0])

    def _loss(self, steps: Transitions, horizon: int) -> float:
        """The mean log of each state's mean error after `horizon` steps."""
        rows, after = _stretches(steps, horizon)
        n = after.shape[-1]
        states = rows[0, :, :n]
        for row in rows:
            states = self(np.c_[states, row[:, n:]])
        errors = np.fmin(abs(states - after[-1]) / self.form.scale[:n], 3)
        return float(np.log(errors.mean(0) + 1e-9).mean())


def _stretches(steps: Transitions, length: int) -> tuple[Array, Array]:
    """The rows (length, k, size + m) of runs of steps, and the states (length, k, n) after each."""
    starts = steps.rows[steps.starts(length)]
    index = starts[:: -(-len(starts) // ROWS)] + np.arange(length)[:, None]
    return np.concatenate([steps.states[index], steps.actions[index]], axis=-1), steps.after[index]
