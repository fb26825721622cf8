"""One fit of a model, in the forms that planning needs.

A *path* (H + 1, w) has a row for each stage, with the extended state and then the action. The last
row's action moves nothing; it is there so that every row has a cost.
"""

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.base import Uncertain
from mbrl.models.dynamics import Dynamics
from mbrl.models.expansion import Expansion
from mbrl.optim import riccati
from mbrl.rollout.compiled import Compilable, pack
from mbrl.rollout.linearise import linearise
from mbrl.rollout.step_kernel import step
from mbrl.system.angles import embed

FAR = 5.0  # standard deviations of the data, from its mean
UNSURE = 0.15  # a step is in doubt by this share of the data's spread


class Predictor:
    """The model's mean step, plus `load` (size,): what the plant has lately done beyond it.

    Attributes:
        origin, scale: (w,) the middle and the spread of a row, in the data and the action limits.
        enter: (size, n) how a change of the observation enters the extended state.
        noise: (n,) the variance of a step's error where the model knows the plant.
    """

    def __init__(self, model: Dynamics) -> None:
        self.fit, self.spec, self.size = model.fitted, model.spec, model.memory.size
        self._regressor, self._transition = model.regressor, model.transition()
        self._linearised, actuators = linearise(self._transition), model.spec.actuators
        self.origin = np.append(self.fit.origin, actuators.middle)
        self.scale = np.append(self.fit.scale, actuators.reach)
        self.is_angle = self._transition.is_angle
        self.enter = model.memory.shift()[1]
        self.noise = np.square(self.fit.kinematics.coupling) @ (self.fit.widening * self.fit.noise)
        self.load = np.zeros(self.size)
        self._watched = ~self.is_angle[: self.spec.n_states]
        function = self._transition.function
        self._packed = (
            pack(self._transition, WIDTH)[0] if isinstance(function, Compilable) else None
        )
        if isinstance(function, Expansion):
            self._watched &= function.sharpness.any(0).numpy()[: len(self._watched)]

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states (b, size) and the Jacobians (b, size, w)."""
        after, jacobians = self._linearised(states, actions)
        return after + self.load, jacobians

    def advance(self, rows: Array) -> Array:
        """The next states (b, size) from `rows` (b, w), without the Jacobians."""
        if self._packed is None:
            with torch.inference_mode():
                states, actions = torch.tensor(rows).tensor_split([self.size], dim=1)
                return self._transition(states, actions).numpy() + self.load
        blocks = to_blocks(rows)
        after = np.empty((len(blocks), self.size, WIDTH))
        step(self._packed, blocks, after, np.empty((len(blocks), 0, *blocks.shape[1:])))
        return from_blocks(after, len(rows)) + self.load

    def gains(self, path: Array, scale: Array) -> tuple[Array, Array]:
        """Along `path`, the LQR gains (H, m, size) and the Jacobians (H, size, w).

        The gains weigh an error of `scale` (w,) the same in each state and action.
        """
        size, weights = self.size, scale**-2
        weights[self.spec.n_states : size] = 0
        _, jacobians = self.step(path[:-1, :size], path[:-1, size:])
        laws = riccati.feedback(jacobians, 0 * path[1:, :size], 0 * path, np.diag(weights))
        return laws[:-1, :, 1 : 1 + size], jacobians

    def doubt(self, rows: Array) -> Array:
        """The model's own standard deviation (k, n) in each surprise, at `rows` (k, w)."""
        variance = np.zeros((len(rows), self.spec.n_states))
        if isinstance(self._regressor, Uncertain):
            with torch.inference_mode():
                found = self._regressor.variance(embed(torch.tensor(rows), self.is_angle))
            variance[:, self.fit.kinematics.learned] = found.numpy()
        return np.sqrt(self.fit.widening * variance)

    def ignorance(self, doubt: Array) -> Array:
        """`doubt` (..., n), on a scale on which 1 means that there is no data."""
        usual = self.scale[: self.spec.n_states]
        return doubt / np.maximum(UNSURE * usual, 3 * np.sqrt(self.fit.noise))

    def beyond_data(self, row: Array, doubt: Array) -> str | None:
        """A sentence if `row` (w,), with its `doubt` (n,), is where the data can't vouch for it.

        Doubt alone would miss a model whose data looked linear: it is sure of itself everywhere.
        """
        n, names = self.spec.n_states, self.spec.states
        distance = self._watched * abs(row - self.origin)[:n] / self.scale[:n]
        if distance[i := int(distance.argmax())] > FAR:
            return f"{names[i]} = {row[i]:.4g} is far outside the model's data"
        excess = self.ignorance(doubt)
        if excess[i := int(excess.argmax())] > 1:
            return f"the model has no data here: the next {names[i]} is in doubt by {doubt[i]:.2g}"
        return None
