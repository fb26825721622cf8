"""One fit of a model, in the forms that planning needs.

A *path* (H + 1, w) has a row for each stage, with the extended state and then the action. The last
row's action moves nothing; it is there so that every row has a cost.
"""

import itertools

import numpy as np
import torch

from mbrl.angles import embed
from mbrl.errors import Array
from mbrl.models.base import Uncertain
from mbrl.models.dynamics import Dynamics
from mbrl.models.expansion import Expansion
from mbrl.rollout.compiled import Compilable, pack
from mbrl.rollout.lanes import WIDTH, from_blocks, to_blocks
from mbrl.rollout.linearise import linearise
from mbrl.rollout.step_kernel import step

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
        if isinstance(function := self._transition.function, Expansion):
            self._watched &= function.sharpness.any(0).numpy()[: len(self._watched)]

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states (b, size) and the Jacobians (b, size, w)."""
        after, jacobians = self._linearised(states, actions)
        return after + self.load, jacobians

    def roll(self, state: Array, actions: Array) -> Array:
        """The paths (k, H + 1, w) from one state, under each plan of `actions` (k, H + 1, m)."""
        paths = np.zeros((*actions.shape[:2], len(self.scale)))
        paths[:, 0, : self.size], paths[..., self.size :] = state, actions
        if isinstance(self._transition.function, Compilable):
            return self._roll_compiled(paths)
        with torch.inference_mode():
            for stage, following in itertools.pairwise(torch.from_numpy(paths).unbind(1)):
                after = self._transition(stage[:, : self.size], stage[:, self.size :])
                following[:, : self.size] = after + torch.from_numpy(self.load)
        return paths

    def doubt(self, rows: Array) -> Array:
        """The model's own standard deviation (k, n) in each surprise, at `rows` (k, w)."""
        variance = np.zeros((len(rows), self.spec.n_states))
        if isinstance(self._regressor, Uncertain):
            with torch.inference_mode():
                found = self._regressor.variance(embed(torch.tensor(rows), self.is_angle))
            variance[:, self.fit.kinematics.learned] = found.numpy()
        return np.sqrt(self.fit.widening * variance)

    def beyond_data(self, row: Array, doubt: Array) -> str | None:
        """A sentence if `row` (w,), with its `doubt` (n,), is where the data can't vouch for it.

        Doubt alone would miss a model whose data looked linear: it is sure of itself everywhere.
        """
        n, names = self.spec.n_states, self.spec.states
        distance = self._watched * abs(row - self.origin)[:n] / self.scale[:n]
        if distance[i := distance.argmax()] > FAR:
            return f"{names[i]} = {row[i]:.4g} is far outside the model's data"
        excess = doubt / np.maximum(UNSURE * self.scale[:n], 3 * np.sqrt(self.fit.noise))
        if excess[i := excess.argmax()] > 1:
            return f"the model has no data here: the next {names[i]} is in doubt by {doubt[i]:.2g}"
        return None

    def _roll_compiled(self, paths: Array) -> Array:
        """The paths stay in the kernel's layout throughout, and it skips the Jacobians."""
        (model,) = pack(self._transition, WIDTH)
        stages = np.moveaxis(to_blocks(paths), 1, 0).copy()  # (H + 1, blocks, w, WIDTH)
        after = np.empty((stages.shape[1], self.size, WIDTH))
        for stage, following in itertools.pairwise(stages):
            step(model, stage, after, np.empty((len(after), 0, *stage.shape[1:])))
            following[:, : self.size] = after + self.load[:, None]
        return from_blocks(np.moveaxis(stages, 0, 1), len(paths))
