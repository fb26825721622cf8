"""A plant's forward model: a regressor, with what the spec says of angles and velocities."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mbrl.core.errors import Array, InputError, NotReadyError, as_array
from mbrl.core.storage import Saveable, given
from mbrl.models.base import (
    Drawable,
    Expandable,
    Prediction,
    Regressor,
    Uncertain,
    Updatable,
)
from mbrl.models.diagnostics import measure_fit
from mbrl.models.fitted import DynamicsFit
from mbrl.models.open_loop import open_loop
from mbrl.models.physics import LONGEST_DELAY, Physics
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.selection.fitting import select
from mbrl.models.steps import Function, Mean, Transitions, model_inputs, through
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

WILD = 30.0  # standard deviations: a step with a larger error is a bad reading


class Dynamics(Saveable, kind="Dynamics"):
    """Predicts the next state from the state and the action.

    With any regressor, a fit also finds a delay or hidden states and leaves outliers out, where the
    data calls for it, and calibrates the variances on held-out steps.

    Args:
        regressor: learns the change of state; a `GaussianProcess` by default. It is copied.
        memory: what the model remembers of earlier steps. By default the data decides.
        physics: equations of motion to start from. The regressor then learns only what they miss.
    """

    def __init__(
        self,
        spec: SystemSpec,
        regressor: Regressor | None = None,
        memory: Memory | None = None,
        physics: Physics | None = None,
    ) -> None:
        self.spec, self._memory, self.physics = spec, memory, physics
        if not isinstance(physics, Physics | None):
            raise InputError("Wrap your equations: physics=mbrl.Physics(equations, parameters).")
        self.regressor = GaussianProcess() if regressor is None else regressor
        if isinstance(self.regressor, type) or not isinstance(self.regressor, Regressor):
            raise InputError("A regressor is an object with `fit(x, y)` and `predict(x)`.")
        self._fit: DynamicsFit | None = None
        # For a regressor that can't learn online: a GP of the same steps, as fitted and as updated.
        # Their difference is what the later steps have taught.
        self._surrogates: list[Regressor] = []

    @property
    def fitted(self) -> DynamicsFit:
        if self._fit is None:
            raise NotReadyError("The model hasn't been fitted yet: call `fit(episodes)` first.")
        return self._fit

    @property
    def memory(self) -> Memory:
        return self.fitted.memory

    @property
    def delay(self) -> int:
        """How many steps pass before an action has a marked effect, as the fit found."""
        return self.fitted.delay

    def for_spec(self, spec: SystemSpec) -> "Dynamics":
        """An unfitted model of another spec, with the same regressor, memory and physics."""
        memory = self._memory and Memory(spec, self._memory.changes, self._memory.actions)
        return Dynamics(spec, self.regressor, memory, self.physics)

    def fit(self, episodes: Episode | Sequence[Episode]) -> Self:
        """Learn from these episodes alone. After an error the model is as it was."""
        episodes = as_episodes(episodes, self.spec)
        memory = self._memory or Memory(self.spec)
        episodes = [episode.completed(self.spec, memory.derived) for episode in episodes]
        steps = Transitions.of(episodes, replace(memory, derived=episodes[0].derived))
        if self._memory is None and steps.memory.derived:
            # Such a velocity is the mean over the last step, so that step's action still counts.
            steps = steps.remembering(changes=0, actions=1)

        model = copy.copy(self)
        if self.physics is not None:
            longest = LONGEST_DELAY if self._memory is None else memory.actions
            model.physics = self.physics.fit(steps, longest)
            actions = max(steps.memory.actions, model.physics.delay)
            steps = steps.remembering(memory.changes, actions)
        chosen = select(self.regressor, steps, model._mean, choose_memory=self._memory is None)
        steps, model.regressor, model._surrogates = chosen.steps, chosen.regressor, []
        if chosen.surrogate is not None and not isinstance(chosen.regressor, Updatable):
            model._surrogates = [chosen.surrogate]
        advance = through(steps.memory, steps.kinematics, model._learned(), model._mean)
        model._fit = measure_fit(chosen, advance)
        vars(self).update(vars(model))
        return self

    def predict(self, states: ArrayLike, actions: ArrayLike) -> Prediction:
        """The next state after states (batch, n) and actions (batch, m). Angles stay unwrapped.

        A model with memory takes that state and action to have held before, too, and its variance
        grows by what that assumption cost on the training data.
        """
        batch = ("batch",) if np.ndim(states) != 1 else ()
        x = as_array("states", states, (*batch, self.spec.n_states))
        u = as_array("actions", actions, (*x.shape[:-1], self.spec.n_actions))
        step = self.step(self.memory.at_rest(x, u), u)
        return Prediction(step.mean, step.variance + self.fitted.unknown_past)

    def step(self, states: Array, actions: Array) -> Prediction:
        """As `predict`, from extended states (..., size)."""
        s, u, fit = torch.tensor(states), torch.tensor(actions), self.fitted
        mean = self.transition()(s, u)[..., : self.spec.n_states].numpy(force=True)
        epistemic = self.epistemic_sd(np.concatenate([states, actions], axis=-1))
        variance = fit.calibration * fit.noise + epistemic**2
        return Prediction(mean, variance @ np.square(fit.kinematics.coupling).T)

    @torch.no_grad()
    def epistemic_sd(self, rows: Array) -> Array:
        """The calibrated sd (..., n) of each target's mean, at (s, u) rows (..., size + m)."""
        fit, variance = self.fitted, np.zeros((*rows.shape[:-1], self.spec.n_states))
        if isinstance(self.regressor, Uncertain):
            inputs = self.memory.space.extended(self.spec.n_actions).features(torch.tensor(rows))
            variance[..., fit.kinematics.learned] = self.regressor.variance(inputs).cpu().numpy()
        return np.sqrt(fit.calibration * variance)

    @torch.no_grad()
    def updated(self, before: Array, action: Array, after: Array) -> Self:
        """A copy that has learned one more step between extended states (size,).

        It is the model itself if the step is a bad reading, or the model can't learn online.
        """
        learner, kinematics = [self.regressor, *self._surrogates][-1], self.fitted.kinematics
        if not isinstance(learner, Updatable):
            return self
        expected = self.transition()(torch.tensor(before), torch.tensor(action)).numpy()
        miss = self.memory.space.difference(after, expected)[: self.spec.n_states]
        error = torch.tensor(kinematics.uncoupling[kinematics.learned] @ miss)
        x = model_inputs(self.memory, before, action)
        variance = torch.tensor(self.fitted.noise[kinematics.learned])
        if isinstance(learner, Uncertain):
            variance += learner.variance(x)
        if not (error.abs() <= WILD * variance.sqrt()).all():
            return self
        model, taught = copy.copy(self), learner.updated(x, learner.predict(x) + error)
        if self._surrogates:
            model._surrogates = [self._surrogates[0], taught]
        else:
            model.regressor = taught
        return model

    def predict_episode(self, episode: Episode) -> Prediction:
        """Each of an episode's observations after the first, (T, n), from the steps before it."""
        episode = episode.completed(self.spec, self.memory.derived)
        states = self.memory.extend(episode.observations, episode.actions)
        return self.step(states[:-1], episode.actions)

    def simulate(self, start: ArrayLike | Episode, actions: ArrayLike) -> Array:
        """The states (H, n) after each of `actions` (H, m), from a state or the episode so far."""
        plan = as_array("actions", actions, ("steps", self.spec.n_actions))
        path = open_loop(self.transition(), self.extended_start(start, plan)[None], plan)
        return path[:, 0, : self.spec.n_states]

    def extended_start(self, start: ArrayLike | Episode, actions: Array) -> Array:
        """The extended state (size,) at a bare state that `actions` follow, or an episode's end."""
        if isinstance(start, Episode):
            start = start.completed(self.spec, self.memory.derived)
            return self.memory.extend(start.observations, start.actions)[-1]
        state = as_array("start", start, (self.spec.n_states,))
        return self.memory.at_rest(state, actions[0] if len(actions) else None)

    def error(self, episode: Episode) -> float:
        """The one-step RMS error over that of predicting no change, averaged over the states."""
        episode = episode.completed(self.spec, self.memory.derived)
        before, after = episode.observations[:-1], episode.observations[1:]
        error, change = (
            np.linalg.norm(self.spec.space.difference(after, guess), axis=0)
            for guess in (self.predict_episode(episode).mean, before)
        )
        return float(np.mean(error[change > 0] / change[change > 0])) if change.any() else 0.0

    def transition(self) -> Transition:
        """The mean step, in torch."""
        return self._through(self._learned())

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        """A step for `count` particles, each through its own draw if the regressor can draw."""
        if isinstance(self.regressor, Drawable):
            return self._through(self.regressor.draw(count, rng))
        return self.transition()

    @property
    def _mean(self) -> Mean | None:
        return None if self.physics is None else self.physics.mean

    def _learned(self) -> Function:
        regressor = self.regressor
        return regressor.expansion() if isinstance(regressor, Expandable) else regressor.predict

    def _through(self, function: Function) -> Transition:
        if len(self._surrogates) == 2:
            own, (old, new) = function, self._surrogates

            def function(x: Tensor) -> Tensor:
                return own(x) + new.predict(x) - old.predict(x)

        return through(self.memory, self.fitted.kinematics, function, self._mean)

    def state(self) -> dict[str, Any]:
        return {
            "spec": self.spec,
            "regressor": given("regressor", self.regressor),
            "memory": self._memory,
            "physics": self.physics,
            "fit": self._fit,
            "surrogates": self._surrogates,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        model = cls(state["spec"], state["regressor"], state["memory"], state["physics"])
        model._fit, model._surrogates = state["fit"], state["surrogates"]
        return model
