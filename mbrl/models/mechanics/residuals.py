"""What a fitted mechanism misses: the sensors' noise, and accelerations that it can't explain."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.identification import Estimate
from mbrl.models.mechanics.segments import Segments
from mbrl.models.outliers import robust_sd

WINDOW = 0.8  # [rad] of the fastest motion
MOST_WINDOWS = 3000


@dataclass(frozen=True)
class Residuals:
    """For each of S short windows, the constant acceleration that would have fitted it best.

    Attributes:
        rows: (S, n + m) the window's middle state and mean command.
        steps: (S,) where it starts, counted through all runs.
        missed: (S, k) that acceleration, and `noise` (k,) its variance from the sensors alone.
        usual: (k,) the RMS acceleration in the data.
        sensor: (n,) the variance of each reading; of a velocity that has none, 0.
        duration: [s] of a window.
    """

    rows: Array
    steps: np.ndarray
    missed: Array
    noise: Array
    usual: Array
    sensor: Array
    duration: float

    @classmethod
    def of(cls, fit: Estimate) -> Self:
        record, form, delay = fit.segments.record, fit.form, fit.segments.delay
        step, measured = record.stride * record.spec.dt, record.measured
        length = max(round(WINDOW / (record.rate * step)), 1 if measured.all() else 4)
        length = min(length, max(max(map(len, record.sent)) // record.stride, 1))
        spacing = max(length // 2, 1, sum(map(len, record.sent)) // (record.stride * MOST_WINDOWS))
        windows = replace(Segments.cut(record, length, delay, spacing), delay=delay)
        windows = windows.take(np.flatnonzero(windows.valid.all(1)))
        coefficients, sensor = fit.coefficients, _sensor_variance(fit)
        starts = fit.on(windows).fitted_starts()
        paths = windows.simulate(form, coefficients[None], starts[None])[0]
        wild = 10 * form.scale[: len(measured)]
        errors = np.fmax(np.fmin(windows.seen - paths, wild), -wild)

        t, one = step * np.arange(length + 1), np.ones(length + 1)
        design, missed, noise = np.r_[np.c_[one, t, t**2 / 2], np.c_[0 * t, one, t]], [], []
        for q, v in zip(form.positions, form.velocities, strict=True):
            weights = np.repeat(
                (measured[[q, v]] & [q >= 0, True]) / np.sqrt(sensor[[q, v]].clip(1e-300)), len(t)
            )
            row = np.linalg.pinv(weights[:, None] * design)[2]
            missed.append(np.c_[errors[..., q], errors[..., v]] @ (row * weights))
            noise.append(row @ row)
        pushes = np.diff(windows.seen[..., form.velocities], axis=1) / step
        middle = (paths[:, length // 2] + paths[:, (length + 1) // 2]) / 2
        rows = np.c_[middle, windows.commands[:, -length:].mean((1, 2))]
        usual = np.sqrt(np.square(pushes).mean((0, 1)))
        if body := record.spec.places:  # an axis that hardly moves is no measure of its errors
            sensor, axes = body.pooled(sensor**0.5) ** 2, body.with_velocity(record.spec.n_states)
            for group in (
                np.isin(form.velocities, axes.spin),
                np.isin(form.velocities, axes.velocity),
            ):
                usual[group] = usual[group].max(initial=0)
        if record.spec.tree:  # nor is a joint
            usual = np.maximum(usual, np.median(usual))
        found = np.transpose(missed), np.array(noise), usual, sensor, length * step
        return cls(np.nan_to_num(rows), windows.steps, *found)

    def model_error(self, explained: Array | float = 0.0) -> Array:
        """(k,): the sd of the missed accelerations, less those `explained`, beyond the noise."""
        excess = robust_sd(self.missed - explained) ** 2 - self.noise
        chance = 2 * self.noise * np.sqrt(2 / len(self.missed))
        return np.sqrt(np.where(excess > chance, excess, 0))


def _sensor_variance(fit: Estimate) -> Array:
    """From the errors' second differences, in which a model's slow error hardly shows."""
    segments, record = fit.segments, fit.segments.record
    errors = segments.errors(fit.form, fit.coefficients[None], fit.starts[None])[0]
    variance = robust_sd(errors[segments.valid]) ** 2 / fit.unabsorbed
    if (whole := segments.valid[:, 2:]).any():
        variance = np.minimum(variance, robust_sd(np.diff(errors, 2, axis=1)[whole]) ** 2 / 6)
    floor = np.maximum(
        record.resolution() ** 2 / 12, (1e-6 * fit.form.scale[: len(record.measured)]) ** 2
    )
    sensor = np.zeros(len(floor))
    sensor[record.measured] = np.maximum(variance, floor[record.measured])
    return sensor
