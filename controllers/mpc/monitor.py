"""The model runs beside the plant. What it misses is a disturbance, or a reason for caution."""

import numpy as np

from controllers.mpc.disturbance import DisturbanceObserver
from controllers.mpc.model_error import ModelError
from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array


class Monitor:
    """Compares the two after each step of `window`, and scales the errors to a step of `stage`.

    At a fast clock one control step shows nothing but noise, so a window may span several.

    Attributes:
        disturbance: (size,) on each stage. It stays zero unless `offset_free`.
    """

    def __init__(self, window: Predictor, stage: Predictor, offset_free: bool) -> None:
        self._fit, self._spec = fit, spec = window.fit, window.spec
        self._observer = DisturbanceObserver(window.noise) if offset_free else None
        self._model_error = ModelError(fit.calibration * fit.noise)
        self._windows = stage.fit.stride / fit.stride
        self._to_stage = stage.carried @ np.linalg.pinv(window.carried[: spec.n_states])
        self._load, self.disturbance = np.zeros(spec.n_states), np.zeros(stage.size)
        self._run: tuple[Array, int] | None = None  # the model's state, and its steps so far

    @property
    def model_error(self) -> Array:
        """(n,) the size of the recent errors beyond the noise, in a stage."""
        return self._windows * self._model_error.size

    def interrupt(self) -> None:
        """A step wasn't seen."""
        self._run = None

    def update(self, fine: Predictor, row: Array, after: Array, epistemic_sd: Array) -> bool:
        """Take in a control step from `row` (w,) to `after` (size,). True if it ends a window.

        `epistemic_sd` (n,) is the model's about a stage from here.
        """
        (start, steps), n = self._run or (row[: fine.size], 0), self._spec.n_states
        expected = fine.advance(np.append(start, row[fine.size :])[None])[0]
        self._run = (expected, steps + 1) if steps + 1 < self._fit.stride else None
        if self._run is not None:
            return False
        error = self._spec.difference(after[:n], expected[:n] + self._load)
        error[self._spec.index(self._spec.context)] = 0  # the model doesn't claim to foresee it
        uncoupled = self._fit.kinematics.uncoupling @ error
        self._model_error.update(uncoupled, epistemic_sd / self._windows)
        if self._observer:
            self._load = self._observer.update(error + self._load)
            self.disturbance = self._to_stage @ self._load
        return True
