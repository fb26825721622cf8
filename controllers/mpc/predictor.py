"""One fit of a model, in the forms that planning needs.

A *path* (H + 1, w) has a row for each stage, with the extended state and then the action. The last
row's action moves nothing; it is there so that every row has a cost.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from controllers.mpc.caching import LastResult
from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.expansion import Expansion
from mbrl.models.fitted import DynamicsFit
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.open_loop import open_loop
from mbrl.optim import riccati

FAR = 5.0  # standard deviations of the data, from its mean
UNSURE = 0.15  # an epistemic sd of this share of the data's spread means that there is no data


class Predictor:
    """The model's mean step, plus `disturbance` (size,): an estimate of what it lacks.

    A step holds its action for `stride` of the model's own. It is one step of `coarse` if that is
    given, and else so many of `model`.

    Attributes:
        origin, scale: (w,) the middle and the spread of a row, in the data and the action limits.
        space, state_space: the geometry of a row, and of an extended state.
        enter: (size, n) how a change of the observation enters the extended state.
        coupling: (size, n) the same for an error of the model's.
        carried: (size, n) what such a change in each control step adds up to in a step.
        is_arm: whether the model is the arm of a URDF.
        idle: (m,) the action that a plan from nothing begins with.
        noise: (n,) the variance of a step's error where the model knows the plant.
    """

    def __init__(
        self, model: ForwardModel, stride: int = 1, coarse: ForwardModel | None = None
    ) -> None:
        self.fit, self.spec, self.size = model.fitted, model.spec, model.memory.size
        self._model, self._repeats = (coarse, 1) if coarse else (model, stride)
        self.transition = transition = self._model.transition()
        self._step, actuators = MeanStep(transition), model.spec.actuators
        middle = model.memory.space.normalised(self.fit.origin)  # a mean of quaternions is shorter
        self.origin = np.append(middle, actuators.middle)
        self.scale = np.append(self.fit.scale, actuators.reach)
        self.space, self.state_space = transition.space, model.memory.space
        self.enter = self.carried = model.memory.shift()[1]
        if stride > 1:
            self.fit, self.carried = self._over_a_stride(model, stride)
        self.coupling = self.enter @ self.fit.kinematics.coupling
        self.noise = np.square(self.fit.kinematics.coupling) @ (
            self.fit.calibration * self.fit.noise
        )
        self.disturbance, self._last = np.zeros(self.size), LastResult()
        self._watched = self.spec.space.select(0.0, 1.0)  # an angle is never far
        self.idle = actuators.resting_action
        if body := self.spec.places:
            self._watched[body.position] = 0
            self.idle = actuators.middle  # a propeller at rest has no slope to follow
        self.is_arm = bool(self.spec.tree) and isinstance(transition.function, MechanismStep)
        if self.is_arm:  # its equations hold in any pose
            self._watched *= np.isin(self.spec.states, self.spec.context)
        function = transition.function
        if isinstance(function, Expansion):
            self._watched *= function.inverse_lengthscale.any(0).numpy()[: len(self._watched)]

    @cached_property
    def covariances(self) -> tuple[Array, Array]:
        """(size, size) each: of the sensors' noise, and of the process noise in a step."""
        fit = self.fit
        sensor = np.eye(self.size, self.spec.n_states) * fit.sensor_sd
        process = self.coupling * fit.process_sd * fit.calibration**0.5
        return sensor @ sensor.T, process @ process.T

    @cached_property
    def data_bounds(self) -> tuple[Array, Array]:
        """(n,) each: the distance from `origin`, and the epistemic sd, beyond which data ends."""
        scale = self.scale[: self.spec.n_states]
        distance = np.where(self._watched > 0, FAR * scale, np.inf)
        return distance, np.maximum(UNSURE * scale, 3 * np.sqrt(self.fit.noise))

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states (b, size) and the Jacobians (b, size, w)."""
        after, jacobians = self._last.of(self._linearise, states, actions)
        return after + self.disturbance, jacobians

    def _linearise(self, states: Array, actions: Array) -> tuple[Array, Array]:
        after, jacobians = self._step.linearise(states, actions)
        for _ in range(self._repeats - 1):
            after, last = self._step.linearise(after, actions)
            jacobians = last[..., : self.size] @ jacobians
            jacobians[..., self.size :] += last[..., self.size :]
        return after, jacobians

    def advance(self, rows: Array) -> Array:
        """The next states (b, size) from `rows` (b, w), without the Jacobians."""
        states = rows[:, : self.size]
        for _ in range(self._repeats):
            states = self._step(states, rows[:, self.size :])
        return states + self.disturbance

    def follow(self, start: Array, actions: Array, drift: Array | float = 0.0) -> Array:
        """The states (H, b, size) that `actions` (H, b, m) lead to, under `drift` (H, size)."""
        last = slice(self._repeats - 1, None, self._repeats)
        added = np.zeros((len(actions) * self._repeats, self.size))
        added[last] = self.disturbance + drift
        starts = np.tile(start, (actions.shape[1], 1))
        held = actions.repeat(self._repeats, 0)
        return open_loop(self.transition, starts, held, added[:, None])[last]

    def epistemic_sd(self, rows: Array) -> Array:
        """(k, n) of the steps from `rows` (k, w). A model errs alike throughout a stride."""
        return self._repeats * self._model.epistemic_sd(rows)

    def gains(self, path: Array, scale: Array) -> tuple[Array, Array]:
        """Along `path`, the LQR gains (H, m, size) and the Jacobians (H, size, w).

        The gains weigh an error of `scale` (w,) the same in each state and action.
        """
        size, weights = self.size, scale**-2
        weights[self.spec.n_states : size] = 0
        _, jacobians = self.step(path[:-1, :size], path[:-1, size:])
        return riccati.lqr(jacobians, np.diag(weights))[0], jacobians

    def steady_actions(self, path: Array) -> Array:
        """(H + 1, m): to first order, those that keep the velocities as they are along `path`."""
        size, memory, rows = self.size, self.fit.memory, path[:-1]
        v, actions = self.spec.index(self.spec.velocities.values()), rows[:, size:]
        after, jacobians = self.step(rows[:, :size], actions)
        held = jacobians[:, v, memory.motion :]  # in any motors' outputs, and the actions
        copies = held.shape[-1] // actions.shape[-1]
        gap = np.tile(actions, copies) - rows[:, memory.motion :]
        change = (after[:, v] - rows[:, v])[..., None] + held @ gap[..., None]
        gains = held.reshape(*held.shape[:2], copies, -1).sum(2)
        gram = gains.mT @ gains
        gram += 1e-12 * gram * np.eye(gram.shape[-1]) + 1e-300 * np.eye(gram.shape[-1])
        steady = actions - np.linalg.solve(gram, gains.mT @ change)[..., 0]
        return self.spec.actuators.clip(np.nan_to_num(steady[[*range(len(rows)), -1]]))

    def beyond_data(self, row: Array, sd: Array) -> str | None:
        """A sentence if `row` (w,), with its epistemic `sd` (n,), lies outside the data.

        The sd alone would miss a model whose data looked linear: it is sure of itself everywhere.
        """
        names, (far, unsure) = self.spec.states, self.data_bounds
        distance = abs(row - self.origin)[: len(far)] / far
        if distance[i := int(distance.argmax())] > 1:
            return f"{names[i]} = {row[i]:.4g} is far outside the model's data"
        excess = sd / unsure
        if excess[i := int(excess.argmax())] > 1:
            return f"the model has no data here: the next {names[i]} is in doubt by {sd[i]:.2g}"
        return None

    def _over_a_stride(self, model: ForwardModel, stride: int) -> tuple[DynamicsFit, Array]:
        """The fit and `carried`. The linearised model takes each step's noise to the end."""
        fit, size, n = model.fitted, self.size, self.spec.n_states
        rest = self.origin[None, :size], self.origin[None, size:]
        slopes = MeanStep(model.transition()).linearise(*rest)[1][0, :, :size]
        # An estimator's error counts at the two ends only. Lags take in every reading's noise.
        sensor = np.eye(size, n) * fit.sensor_sd * (model.estimator is not None)
        variance = fit.process_sd**2 if model.estimator else fit.noise
        fresh = self.enter @ fit.kinematics.coupling * np.sqrt(fit.calibration * variance)
        covariance, carried = sensor @ sensor.T, np.zeros((size, n))
        for _ in range(stride):
            covariance = slopes @ covariance @ slopes.T + fresh @ fresh.T
            carried = slopes @ carried + self.enter
        drift, coupling = fit.kinematics.drift, fit.kinematics.coupling
        kinematics = replace(fit.kinematics, coupling=coupling + (stride - 1) / 2 * drift)
        covariance = (covariance + sensor @ sensor.T)[:n, :n]
        noise = (kinematics.uncoupling @ covariance @ kinematics.uncoupling.T).diagonal()
        noise, process_sd = noise / fit.calibration, fit.process_sd * stride**0.5
        fit = replace(fit, kinematics=kinematics, noise=noise, process_sd=process_sd, stride=stride)
        return fit, carried
