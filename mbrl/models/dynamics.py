"""A plant's forward model: a regressor, with what the spec says of angles and velocities."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from mbrl.angles import embed, on_circle
from mbrl.episode import Episode, as_episodes
from mbrl.errors import Array, InputError, NotReadyError, as_array
from mbrl.memory import Memory
from mbrl.models.base import Drawable, Expandable, Hintable, InputHints, Regressor, Uncertain
from mbrl.models.gp import GaussianProcess
from mbrl.models.kinematics import Kinematics, split_noise
from mbrl.models.transition import Transition
from mbrl.spec import SystemSpec
from mbrl.storage import Saveable, given


@dataclass(frozen=True)
class Prediction:
    """The mean and variance of states, (..., n), as they would be measured."""

    mean: Array
    variance: Array


@dataclass
class DynamicsFit(Saveable):
    """What a fit finds out, beside the regressor's own state."""

    memory: Memory
    kinematics: Kinematics
    noise: Array  # (n,): the variance of each of the kinematics' surprises, round its prediction
    sensor_sd: Array  # (n,): of the noise that a policy sees
    process_sd: Array  # (n,): of the rest of each surprise's noise, which moves the state
    origin: Array  # (size,): the mean of the extended states in the data
    scale: Array  # (size,): their standard deviation; 1 for an angle or a constant


class Dynamics(Saveable):
    """Predicts the next state from the state and the action.

    Args:
        regressor: learns the change of state; a `GaussianProcess` by default. It is copied.
        memory: what the model remembers of earlier steps; nothing by default.
    """

    def __init__(
        self, spec: SystemSpec, regressor: Regressor | None = None, memory: Memory | None = None
    ) -> None:
        self.spec, self._memory = spec, memory
        self.regressor = GaussianProcess() if regressor is None else regressor
        if isinstance(self.regressor, type) or not isinstance(self.regressor, Regressor):
            raise InputError("A regressor is an object with `fit(x, y)` and `predict(x)`.")
        self._fit: DynamicsFit | None = None

    @property
    def fitted(self) -> DynamicsFit:
        if self._fit is None:
            raise NotReadyError("The model hasn't been fitted yet: call `fit(episodes)` first.")
        return self._fit

    @property
    def memory(self) -> Memory:
        return self.fitted.memory

    def fit(self, episodes: Episode | Sequence[Episode]) -> Self:
        """Learn from these episodes alone. After an error the model is as it was."""
        episodes = as_episodes(episodes, self.spec)
        memory = self._memory or Memory(self.spec)
        paths = [self.spec.unwrap(episode.observations) for episode in episodes]
        kinematics = Kinematics.fit(self.spec, paths)
        states = [memory.extend(x, e.actions) for x, e in zip(paths, episodes, strict=True)]
        rows = np.vstack(
            [np.hstack([s[:-1], e.actions]) for s, e in zip(states, episodes, strict=True)]
        )
        inputs = embed(torch.tensor(rows), _is_angle(memory))
        errors = np.vstack([kinematics.surprises(x) for x in paths])

        regressor = copy.deepcopy(self.regressor)
        if isinstance(regressor, Hintable):
            regressor.hint(_hints(memory))
        regressor.fit(inputs, torch.tensor(errors[:, kinematics.learned]))
        errors[:, kinematics.learned] -= regressor.predict(inputs).numpy(force=True)

        seen = np.square(errors).mean(0)
        noise = seen.copy()
        if isinstance(regressor, Uncertain):  # errors on the training data are too small
            noise[kinematics.learned] = regressor.noise.numpy(force=True)
        runs = np.split(errors, np.cumsum([len(episode) for episode in episodes])[:-1])
        ratio = np.divide(noise, seen, out=np.zeros_like(seen), where=seen > 0)
        sensor_sd, process_sd = np.sqrt(ratio * split_noise(runs))
        origin, sd = np.vstack(states).mean(0), np.vstack(states).std(0)
        scale = np.where(memory.is_angle | (sd <= 1e-12 * abs(origin)), 1.0, sd)
        self.regressor = regressor
        self._fit = DynamicsFit(memory, kinematics, noise, sensor_sd, process_sd, origin, scale)
        return self

    def predict(self, states: ArrayLike, actions: ArrayLike) -> Prediction:
        """The next state after states (batch, n) and actions (batch, m). Angles stay unwrapped.

        A model with memory takes that state and action to have held before, too.
        """
        batch = ("batch",) if np.ndim(states) != 1 else ()
        x = as_array("states", states, (*batch, self.spec.n_states))
        u = as_array("actions", actions, (*x.shape[:-1], self.spec.n_actions))
        return self.step(self.memory.at_rest(x, u), u)

    def step(self, states: Array, actions: Array) -> Prediction:
        """As `predict`, from extended states (..., size)."""
        s, u, kinematics = torch.tensor(states), torch.tensor(actions), self.fitted.kinematics
        mean = self.transition()(s, u)[..., : self.spec.n_states].numpy(force=True)
        variance = np.zeros_like(mean) + self.fitted.noise
        if isinstance(self.regressor, Uncertain):
            inputs = embed(torch.cat([s, u], dim=-1), _is_angle(self.memory))
            variance[..., kinematics.learned] += self.regressor.variance(inputs).numpy(force=True)
        return Prediction(mean, variance @ np.square(kinematics.coupling).T)

    def simulate(self, start: ArrayLike | Episode, actions: ArrayLike) -> Array:
        """The states (H, n) after each of `actions` (H, m), from a state or the episode so far."""
        plan = as_array("actions", actions, ("steps", self.spec.n_actions))
        state, advance = torch.tensor(self.extended_start(start, plan)), self.transition()
        path = np.empty((len(plan), self.spec.n_states))
        for row, action in zip(path, torch.tensor(plan), strict=True):
            state = advance(state[None], action[None])[0].detach()
            row[:] = state[: len(row)].numpy()
        return path

    def extended_start(self, start: ArrayLike | Episode, actions: Array) -> Array:
        """The extended state (size,) at a bare state that `actions` follow, or an episode's end."""
        if isinstance(start, Episode):
            start.check(self.spec)
            return self.memory.extend(start.observations, start.actions)[-1]
        state = as_array("start", start, (self.spec.n_states,))
        return self.memory.at_rest(state, actions[0] if len(actions) else None)

    def error(self, episode: Episode) -> float:
        """The one-step RMS error over that of predicting no change, averaged over the states."""
        states = self.memory.extend(episode.observations, episode.actions)[:-1]
        before, after = episode.observations[:-1], episode.observations[1:]
        error, change = (
            np.linalg.norm(self.spec.difference(after, guess), axis=0)
            for guess in (self.step(states, episode.actions).mean, before)
        )
        return float(np.mean(error[change > 0] / change[change > 0])) if change.any() else 0.0

    def transition(self) -> Transition:
        """The mean step, in torch."""
        regressor = self.regressor
        return self._through(
            regressor.expansion() if isinstance(regressor, Expandable) else regressor.predict
        )

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        """A step for `count` particles, each through its own draw if the regressor can draw."""
        if isinstance(self.regressor, Drawable):
            return self._through(self.regressor.draw(count, rng))
        return self.transition()

    def _through(self, function: Any) -> Transition:
        carry, enter = self.memory.shift()
        kinematics = self.fitted.kinematics
        carry[:, : self.spec.n_states] += enter @ kinematics.drift
        effect = torch.tensor(enter @ kinematics.effect)
        return Transition(torch.tensor(carry), effect, _is_angle(self.memory), function)

    def state(self) -> dict[str, Any]:
        regressor = given("regressor", self.regressor)
        return {"spec": self.spec, "regressor": regressor, "memory": self._memory, "fit": self._fit}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        model = cls(state["spec"], state["regressor"], state["memory"])
        model._fit = state["fit"]
        return model


def _is_angle(memory: Memory) -> np.ndarray:
    """Which of the extended state and the action are angles."""
    return np.pad(memory.is_angle, (0, memory.spec.n_actions))


def _hints(memory: Memory) -> InputHints:
    """Angles and actions have a natural range, however little of it the data covers."""
    actuators, circle = memory.spec.actuators, on_circle(_is_angle(memory))
    scale, doubted = np.where(circle, 0.7, np.nan), np.ones(len(circle), bool)
    past_and_present = slice(
        memory.size - memory.actions * len(actuators), memory.size + len(actuators)
    )
    scale[past_and_present] = np.tile(actuators.reach / 2, memory.actions + 1)
    doubted[past_and_present] = memory.actions > 0
    return InputHints(scale, doubted)
