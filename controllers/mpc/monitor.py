"""The model runs beside the plant. What it misses is a disturbance, or a reason for caution."""

import numpy as np

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.models.black_box import WILD

WINDOW = 20  # errors, from which the disturbance is estimated
OUTLIER = 4.0  # standard deviations
SURE = (2.0, 3.5)  # standard errors of the mean, at which it starts to count and counts in full
RECENT, REPEATS = 8, 3  # a model error counts once it has come this often in so many steps
USUAL = 2.0  # standard deviations: a smaller error is noise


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
        self._context = np.isin(spec.states, spec.context)
        self._windows = stage.fit.stride / fit.stride
        self._to_stage = stage.carried @ np.linalg.pinv(window.carried[: spec.n_states])
        self._estimate, self.disturbance = np.zeros(spec.n_states), np.zeros(stage.size)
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
        expected = fine.advance(np.concatenate([start, row[fine.size :]])[None])[0]
        self._run = (expected, steps + 1) if steps + 1 < self._fit.stride else None
        if self._run is not None:
            return False
        error = self._spec.difference(after[:n], expected[:n] + self._estimate)
        error[self._context] = 0  # the model doesn't claim to foresee it
        uncoupled = self._fit.kinematics.uncoupling @ error
        self._model_error.update(uncoupled, epistemic_sd / self._windows)
        if self._observer:
            self._estimate = self._observer.update(error + self._estimate)
            self.disturbance = self._to_stage @ self._estimate
        return True


class ModelError:
    """The recent error beyond the noise, by which the margins from the limits grow.

    A model fitted on a small corner of a plant's states can be sure of itself far outside it. A
    kick makes one large error and a bad reading makes two, so neither counts.
    """

    def __init__(self, noise: Array) -> None:
        """`noise` (n,) is the variance of the errors where the model is right."""
        self._noise = noise
        self._errors = np.zeros((RECENT, len(noise)))
        self.size = np.zeros(len(noise))

    def update(self, error: Array, epistemic_sd: Array) -> None:
        """Set `size` (n,), given the newest error (n,) and the model's epistemic sd (n,) there."""
        credible = (np.square(error) <= WILD**2 * (self._noise + epistemic_sd**2)).all()
        self._errors[:-1] = self._errors[1:]
        self._errors[-1] = abs(error) if credible else 0
        repeated = np.sort(self._errors, axis=0)[-REPEATS]
        self.size = np.maximum(repeated - USUAL * np.sqrt(self._noise), 0)


class DisturbanceObserver:
    """Offset-free MPC: a robust mean of the one-step errors, which a kick doesn't move.

    Planning with it added makes any rest of the plant a rest of the model too, which removes a
    steady offset. Reference: Pannocchia and Rawlings, AIChE Journal 2003.
    """

    def __init__(self, noise: Array) -> None:
        """`noise` (n,) is the variance of the errors when there is no disturbance."""
        self._noise = noise
        self._errors = np.zeros((WINDOW, len(self._noise)))

    def update(self, error: Array) -> Array:
        """The disturbance (n,) on each step's change of state, given the newest error (n,)."""
        self._errors[:-1] = self._errors[1:]
        self._errors[-1] = np.where(np.isnan(error), 0, error.clip(-1e100, 1e100))
        middle = _median(self._errors)
        reach = OUTLIER * np.maximum(1.5 * _median(abs(self._errors - middle)), self._noise**0.5)
        errors = np.minimum(np.maximum(self._errors, middle - reach), middle + reach)
        mean = errors.sum(0) / WINDOW
        # Sensor noise cancels from step to step, so only scatter beyond it casts doubt on the mean.
        scatter = np.square(errors - mean).sum(0) / WINDOW - 2 * self._noise
        evidence = abs(mean) * WINDOW**0.5 / np.sqrt(np.maximum(scatter, 1e-300))
        return mean * ((evidence - SURE[0]) / (SURE[1] - SURE[0])).clip(0, 1)


def _median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]  # several times faster than np.median
