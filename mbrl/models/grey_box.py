"""A fitted forward model that is a mechanism, with a regressor on what that misses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.storage import given
from mbrl.models.base import Drawable, Regressor, Uncertain, mean_function
from mbrl.models.fitted import DynamicsFit, state_scale
from mbrl.models.forward import FittedModel
from mbrl.models.kinematics import Kinematics
from mbrl.models.mechanics.kalman import KalmanFilter
from mbrl.models.mechanics.posterior import MechanismPosterior
from mbrl.models.mechanics.probing import probe_runs
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.open_loop import open_loop
from mbrl.models.outliers import robust_sd
from mbrl.models.response import channels, fit_responses, fit_runs
from mbrl.models.selection.mechanism import MechanismFit
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode

SOFTNESS = 3.0  # for planners, which can't linearise a jump or a dead zone
LEAST_PUSH = 0.01  # of the usual acceleration: what a rough plant is always taken to add


@dataclass(eq=False)
class GreyBox(FittedModel, kind="GreyBox"):
    """Its states hold true velocities. Where readings don't show them, a Kalman filter finds them.

    Attributes:
        residual: from the state and the motors' outputs to further accelerations, if it helps.
        filter: None for an ideal plant, whose readings are its whole state.
        error_share: the accelerations that the mechanism can't explain, over the usual ones.
        coarse: the control steps in a step of a plan, and the substeps that integrate those.
    """

    fitted: DynamicsFit
    mechanism: MechanismPosterior
    residual: Regressor | None = None
    filter: KalmanFilter | None = None
    error_share: float = 0.0
    coarse: tuple[int, int] = (1, 1)
    softness: float = 1.0

    @classmethod
    def of(cls, fit: MechanismFit) -> Self:
        steps, memory, spec = fit.steps, fit.memory, fit.memory.spec
        n, form, error = spec.n_states, fit.posterior.mean.form, fit.model_error
        step = MechanismStep(fit.posterior.mean, memory)
        push = np.maximum(error, LEAST_PUSH * fit.residuals.usual * (fit.filter is not None))
        push = fit.pooled(push) * np.sqrt(fit.residuals.duration * spec.dt)
        process_sd = form.on_states(push)[:n]
        sensor_sd = np.sqrt(fit.residuals.sensor[:n])
        states, actions = fit.states[steps.rows], steps.actions[steps.rows]
        origin, sd = states.mean(0), states.std(0)
        sd = spec.places.pooled(sd) if spec.places else sd
        if spec.tree:  # its model holds far beyond the small moves that identified it
            for places in form.pairs:
                sd[places] = np.maximum(sd[places], spec.tree.moves)
        x, _, commands = step.split(np.c_[states, actions])
        names = [*spec.states, *(spec.outputs if spec.body else ())]
        responses = fit_responses(spec, steps.episodes(), names)
        if spec.body:  # motors that push together hardly show one by one, but the model knows
            runs = probe_runs(fit.posterior.mean, spec, x[0], actions.mean(0), fit.posterior.delay)
            seen = (channels(spec, *run, ()) for run in zip(*runs, strict=True))
            responses |= fit_runs(spec, list(seen), names)
        fitted = DynamicsFit(
            memory,
            Kinematics(np.zeros((n, n)), np.eye(n), np.ones(n, bool)),  # it integrates itself
            np.zeros(n),
            sensor_sd,
            process_sd,
            origin,
            state_scale(memory, origin, sd),
            np.ones(n),
            np.zeros(n),
            fit.outliers,
            fit.posterior.delay,
            responses,
            wheels=fit.wheels,
        )
        stride = fit.planning_stride
        # A light wrist would otherwise set the step of the whole arm.
        noise = np.hypot(sensor_sd, process_sd) if spec.tree else 0.0
        fine, coarse = (
            fit.posterior.mean.substeps_for(x, commands, k * spec.dt, noise) for k in (1, stride)
        )
        posterior = fit.posterior.reformed(substeps=fine)
        model = cls(fitted, posterior, fit.residual, fit.filter, fit.error_share, (stride, coarse))

        readings = steps.states[steps.rows, :n]
        informed, blind = (
            robust_sd(steps.after[steps.rows] - model._next_reading(start, actions, readings)) ** 2
            for start in (states, memory.at_rest(readings, actions))
        )
        if spec.places:
            informed, blind = (spec.places.pooled(part**0.5) ** 2 for part in (informed, blind))
        fitted.noise, fitted.unknown_past = informed, (blind - informed).clip(min=0)
        return model

    @property
    def form(self) -> str:
        return "mechanism" if self.residual is None else "mechanism + GP"

    @property
    def estimator(self) -> KalmanFilter | None:
        return self.filter

    def transition(self) -> Transition:
        return self._mean_step.transition()

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        step = replace(self._mean_step, mechanism=self.mechanism.draw(count, rng).compact())
        if isinstance(self.residual, Drawable):
            step = replace(step, residual=self.residual.draw(count, rng))
        return step.transition()

    @torch.no_grad()
    def epistemic_sd(self, rows: Array) -> Array:
        step, n = self._mean_step, self.spec.n_states
        x, outputs, commands = step.split(rows.reshape(-1, rows.shape[-1]))
        variance = self.mechanism.variance(np.hstack([x, outputs]), commands)[:, :n]
        if isinstance(self.residual, Uncertain):
            inputs = torch.tensor(step.residual_space.features(np.c_[x, commands]))
            variance += self.residual.variance(inputs).numpy() @ step.residual_effect[:n].T ** 2
        return np.sqrt(variance).reshape(*rows.shape[:-1], n)

    def estimate(self, episode: Episode) -> Array:
        if self.filter is None:
            return super().estimate(episode)
        path = self.spec.unwrap(episode.completed(self.spec).observations)
        return self.filter.follow(self.memory, [path], [episode.actions])[0]

    def as_read(self, path: Array, last: Array) -> Array:
        return self.spec.as_read(path[..., : self.spec.n_states], last, self.memory.derived)

    def for_control(self, *, coarse: float = True) -> Self:
        """Its delay is left to the filter, and its mean is smooth enough to linearise."""
        (stride, substeps), fit, spec = self.coarse, self.fitted, self.spec
        if coarse < 1:
            stride, substeps = max(math.ceil(coarse * stride), 1), self.mechanism.mean.form.substeps
        memory, sensor_sd = replace(self.memory, actions=0), fit.sensor_sd
        process_sd, noise = fit.process_sd * stride**0.5, fit.noise
        if self.filter is not None:
            sensor_sd = self.filter.steady_sd(memory)
            noise = process_sd**2 + 2 * sensor_sd**2
        fitted = replace(
            fit,
            memory=memory,
            noise=noise,
            sensor_sd=sensor_sd,
            process_sd=process_sd,
            origin=fit.origin[: memory.size],
            scale=fit.scale[: memory.size],
            delay=0,
            stride=stride,
        )
        mechanism = self.mechanism.reformed(dt=stride * spec.dt, substeps=substeps)
        return replace(self, fitted=fitted, mechanism=mechanism, softness=SOFTNESS)

    @cached_property
    def _mean_step(self) -> MechanismStep:
        mean = self.mechanism.mean.reformed(softness=self.softness).compact()
        return MechanismStep(
            mean, self.memory, mean_function(self.residual) if self.residual else None
        )

    def _next_reading(self, states: Array, actions: Array, last: Array) -> Array:
        return self.as_read(open_loop(self.transition(), states, actions[None]), last)[0]

    def state(self) -> dict[str, Any]:
        return super().state() | {"residual": given("regressor", self.residual)}
