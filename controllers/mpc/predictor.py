"""One fit of a model, in the forms that planning needs.

A *path* (H + 1, w) has a row for each stage, with the extended state and then the action. The last
row's action moves nothing; it is there so that every row has a cost.
"""

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.expansion import Expansion
from mbrl.optim import riccati
from mbrl.rollout.linearise import MeanStep

FAR = 5.0  # standard deviations of the data, from its mean
UNSURE = 0.15  # an epistemic sd of this share of the data's spread means that there is no data


class Predictor:
    """The model's mean step, plus `disturbance` (size,): an estimate of what it lacks.

    Attributes:
        origin, scale: (w,) the middle and the spread of a row, in the data and the action limits.
        enter: (size, n) how a change of the observation enters the extended state.
        epistemic_sd: the model's, from rows (k, w) to (k, n).
        noise: (n,) the variance of a step's error where the model knows the plant.
    """

    def __init__(self, model: ForwardModel) -> None:
        self.fit, self.spec, self.size = model.fitted, model.spec, model.memory.size
        self.epistemic_sd, transition = model.epistemic_sd, model.transition()
        self._step, actuators = MeanStep(transition), model.spec.actuators
        self.origin = np.append(self.fit.origin, actuators.middle)
        self.scale = np.append(self.fit.scale, actuators.reach)
        self.space = transition.space
        self.enter = model.memory.shift()[1]
        self.noise = np.square(self.fit.kinematics.coupling) @ (
            self.fit.calibration * self.fit.noise
        )
        self.disturbance = np.zeros(self.size)
        self._watched = self.spec.space.select(0.0, 1.0)  # an angle is never far
        function = transition.function
        if isinstance(function, Expansion):
            self._watched *= function.inverse_lengthscale.any(0).numpy()[: len(self._watched)]

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states (b, size) and the Jacobians (b, size, w)."""
        after, jacobians = self._step.linearise(states, actions)
        return after + self.disturbance, jacobians

    def advance(self, rows: Array) -> Array:
        """The next states (b, size) from `rows` (b, w), without the Jacobians."""
        return self._step(rows[:, : self.size], rows[:, self.size :]) + self.disturbance

    def gains(self, path: Array, scale: Array) -> tuple[Array, Array]:
        """Along `path`, the LQR gains (H, m, size) and the Jacobians (H, size, w).

        The gains weigh an error of `scale` (w,) the same in each state and action.
        """
        size, weights = self.size, scale**-2
        weights[self.spec.n_states : size] = 0
        _, jacobians = self.step(path[:-1, :size], path[:-1, size:])
        return riccati.lqr(jacobians, np.diag(weights))[0], jacobians

    def beyond_data(self, row: Array, sd: Array) -> str | None:
        """A sentence if `row` (w,), with its epistemic `sd` (n,), lies outside the data.

        The sd alone would miss a model whose data looked linear: it is sure of itself everywhere.
        """
        n, names = self.spec.n_states, self.spec.states
        distance = self._watched * abs(row - self.origin)[:n] / self.scale[:n]
        if distance[i := int(distance.argmax())] > FAR:
            return f"{names[i]} = {row[i]:.4g} is far outside the model's data"
        excess = sd / np.maximum(UNSURE * self.scale[:n], 3 * np.sqrt(self.fit.noise))
        if excess[i := int(excess.argmax())] > 1:
            return f"the model has no data here: the next {names[i]} is in doubt by {sd[i]:.2g}"
        return None
