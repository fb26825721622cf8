"""What every fitted forward model does in the same way."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.base import Prediction
from mbrl.models.estimator import Estimator
from mbrl.models.fitted import DynamicsFit
from mbrl.models.open_loop import open_loop
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec


class FittedModel(Saveable, ABC, kind="FittedModel"):
    """A `ForwardModel`, given its transitions and their uncertainty.

    Its defaults suit a model whose state is a stack of lags, and that has one step only.
    """

    fitted: DynamicsFit

    @property
    def spec(self) -> SystemSpec:
        return self.memory.spec

    @property
    def memory(self) -> Memory:
        return self.fitted.memory

    @property
    def estimator(self) -> Estimator | None:
        return None

    @abstractmethod
    def transition(self) -> Transition: ...

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Transition: ...

    @abstractmethod
    def epistemic_sd(self, rows: Array) -> Array: ...

    def step(self, states: Array, actions: Array) -> Prediction:
        fit, mean = self.fitted, open_loop(self.transition(), states, actions[None])[0]
        epistemic = self.epistemic_sd(np.concatenate([states, actions], axis=-1))
        variance = fit.calibration * fit.noise + epistemic**2
        return Prediction(
            mean[..., : self.spec.n_states], variance @ np.square(fit.kinematics.coupling).T
        )

    def updated(self, before: Array, action: Array, after: Array) -> Self:
        return self

    def estimate(self, episode: Episode) -> Array:
        episode = episode.completed(self.spec, self.memory.derived)
        return self.memory.extend(self.spec.unwrap(episode.observations), episode.actions)

    def as_read(self, path: Array, last: Array) -> Array:
        return path[..., : self.spec.n_states]

    def for_control(self, *, coarse: float = True) -> Self:
        return self
