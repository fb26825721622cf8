"""A plant's inverse model: which action takes it from one state to the next."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mbrl.core.errors import Array, NotReadyError, as_array
from mbrl.core.storage import Saveable, given
from mbrl.models.base import Prediction, Regressor, Uncertain
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.selection.excitation import check_excitation
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec


@dataclass(eq=False)
class InverseDynamics(Saveable, kind="InverseDynamics"):
    """Predicts the action from the state and the next state.

    The regressor sees the state halfway through the step, and the change of every state but the
    positions that have a velocity. For a machine that is u = M(q) q̈ + c(q, q̇), to second order
    in the step. Where several actions give one motion it predicts their mean in the data.

    Args:
        regressor: a `GaussianProcess` by default. It is copied.

    Attributes:
        noise: (m,) the variance of the actions round their prediction.
    """

    spec: SystemSpec
    regressor: Regressor = field(default_factory=GaussianProcess)
    noise: Array | None = None

    def fit(self, episodes: Episode | Sequence[Episode]) -> Self:
        """Learn from these episodes alone. After an error the model is as it was."""
        before, actions, after = transitions(as_episodes(episodes, self.spec))
        check_excitation(self.spec, before, actions)
        inputs, regressor = self._inputs(before, after), copy.deepcopy(self.regressor)
        regressor.fit(inputs, torch.tensor(actions))
        if isinstance(regressor, Uncertain):
            noise = regressor.noise.numpy(force=True)
        else:
            noise = np.square(actions - regressor.predict(inputs).numpy(force=True)).mean(0)
        self.regressor, self.noise = regressor, noise
        return self

    def action(self, states: ArrayLike, next_states: ArrayLike) -> Array:
        """The actions (batch, m) between states (batch, n). They may lie outside the limits."""
        return self.regressor.predict(self._read(states, next_states)).numpy(force=True)

    def predict(self, states: ArrayLike, next_states: ArrayLike) -> Prediction:
        """`action`, with its variance, which includes the noise."""
        mean = self.action(states, next_states)
        variance = np.full_like(mean, self.noise)
        if isinstance(self.regressor, Uncertain):
            variance += self.regressor.variance(self._read(states, next_states)).numpy(force=True)
        return Prediction(mean, variance)

    def _read(self, states: ArrayLike, next_states: ArrayLike) -> Tensor:
        if self.noise is None:
            raise NotReadyError("The model hasn't been fitted yet: call `fit(episodes)` first.")
        batch = ("batch",) if np.ndim(states) != 1 else ()
        before = as_array("states", states, (*batch, self.spec.n_states))
        return self._inputs(before, as_array("next_states", next_states, before.shape))

    def _inputs(self, before: Array, after: Array) -> Tensor:
        if body := self.spec.places:  # neither place nor heading matters
            frame = body.frame(before)
            before, after = body.seen_from(frame, before), body.seen_from(frame, after)
        change = self.spec.space.difference(after, before)
        pushed = change[..., driven(self.spec)]
        rows = np.concatenate([self.spec.space.retract(before, change / 2), pushed], axis=-1)
        return self.spec.space.extended(pushed.shape[-1]).features(torch.tensor(rows))

    def state(self) -> dict[str, Any]:
        return {**super().state(), "regressor": given("regressor", self.regressor)}


def driven(spec: SystemSpec) -> np.ndarray:
    """Which states (n,) an action may act on directly: all but the positions with a velocity."""
    rows = np.array([name not in spec.velocities for name in spec.states])
    if body := spec.places:
        rows[body.attitude + body.position * bool(body.velocity)] = False
    return rows


def transitions(episodes: Sequence[Episode]) -> tuple[Array, Array, Array]:
    """The states (T, n), actions (T, m) and next states (T, n) of all steps in `episodes`."""
    return (
        np.vstack([episode.observations[:-1] for episode in episodes]),
        np.vstack([episode.actions for episode in episodes]),
        np.vstack([episode.observations[1:] for episode in episodes]),
    )
