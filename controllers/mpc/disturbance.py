"""Offset-free MPC: an estimate of a constant disturbance, from the recent one-step errors.

Planning with that error added makes any rest of the plant a rest of the model too, which is what
removes a steady offset. Reference: Pannocchia and Rawlings, AIChE Journal 2003.
"""

import numpy as np

from mbrl.core.errors import Array

WINDOW = 20  # errors
OUTLIER = 4.0  # standard deviations
SURE = (2.0, 3.5)  # standard errors of the mean, at which it starts to count and counts in full


class DisturbanceObserver:
    """Only errors that agree with each other count: a kick or a jump of the state doesn't."""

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
        errors = self._errors.clip(middle - reach, middle + reach)
        mean = errors.sum(0) / WINDOW
        # Sensor noise cancels from step to step, so only scatter beyond it casts doubt on the mean.
        scatter = np.square(errors - mean).sum(0) / WINDOW - 2 * self._noise
        evidence = abs(mean) * np.sqrt(WINDOW) / np.sqrt(np.maximum(scatter, 1e-300))
        return mean * np.interp(evidence, SURE, (0, 1))


def _median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]  # several times faster than np.median
