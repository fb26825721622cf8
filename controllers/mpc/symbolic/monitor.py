"""The `Monitor`, with its `DisturbanceObserver` and its `ModelError`."""

from typing import Any

import casadi
import numpy as np
from casadi import DM, MX

from controllers.mpc.monitor import OUTLIER, RECENT, REPEATS, SURE, USUAL, WINDOW, Monitor
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from mbrl.models.black_box import WILD
from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Subroutine


class SymbolicMonitor:
    """Keeps its state in `routine`.

    Attributes:
        disturbance, model_error: (size,) and (n,), in a stage, once `update` has been called.
    """

    def __init__(self, monitor: Monitor, fine: SymbolicPredictor, routine: Subroutine) -> None:
        self._own, self._fine, n = monitor, fine, fine.spec.n_states
        self._start, self._steps = routine.add(np.zeros(fine.size)), routine.add(0)
        self._misses = routine.add(np.zeros((RECENT, n)))
        self._size, self._estimate = routine.add(np.zeros(n)), routine.add(np.zeros(n))
        self._errors = routine.add(np.zeros((WINDOW if monitor._observer else 1, n)))

    def update(self, followed: MX, row: MX, after: MX, epistemic_sd: MX, difference: Any) -> None:
        """Take in a step from `row` (w,) to `after` (size,), unless it wasn't `followed`."""
        own, fine, n = self._own, self._fine, self._fine.spec.n_states
        steps = self._steps.value
        start = casadi.if_else(steps, self._start.value, row[: fine.size])
        self._start.value = expected = fine.advance(casadi.vertcat(start, row[fine.size :]))
        ends = casadi.logic_and(followed, steps + 1 >= own._fit.stride)
        self._steps.value = (followed - ends) * (steps + 1)
        error = difference(
            after, expected + casadi.vertcat(self._estimate.value, MX(fine.size - n, 1))
        )
        error = casadi.if_else(DM(~own._context), error[:n], 0)

        noise, miss = own._model_error._noise, DM(own._fit.kinematics.uncoupling) @ error
        credible = fn.every(miss**2 <= WILD**2 * (noise + (epistemic_sd / own._windows) ** 2))
        misses = _pushed(self._misses.value, casadi.if_else(credible, casadi.fabs(miss), 0))
        repeated = fn.kth_smallest(RECENT, RECENT - REPEATS)
        size = casadi.fmax(repeated(misses).T - USUAL * np.sqrt(noise), 0)
        self._misses.set(misses, ends)
        self._size.set(size, ends)
        if own._observer:
            error += self._estimate.value
            errors = _pushed(self._errors.value, casadi.if_else(error == error, error, 0))
            self._errors.set(errors := fn.clip(errors, -1e100, 1e100), ends)
            self._estimate.set(_robust_mean()(errors, own._observer._noise[None]).T, ends)
        self.model_error = own._windows * self._size.value
        self.disturbance = DM(own._to_stage) @ self._estimate.value


def _pushed(window: MX, newest: MX) -> MX:
    return casadi.vertcat(window[1:, :], newest.T)


def _robust_mean() -> casadi.Function:
    """One state's disturbance, from its recent errors and their variance without one."""
    start, full = SURE
    median = fn.kth_smallest(WINDOW, WINDOW // 2)

    def body(errors: MX, noise: MX) -> MX:
        middle = median(errors)
        usual = casadi.fmax(1.5 * median(casadi.fabs(errors - middle)), casadi.sqrt(noise))
        errors = middle + fn.clip(errors - middle, *(s * OUTLIER * usual for s in (-1, 1)))
        mean = casadi.sum1(errors) / WINDOW
        scatter = casadi.fmax(casadi.sumsqr(errors - mean) / WINDOW - 2 * noise, 1e-300)
        evidence = casadi.fabs(mean) * casadi.sqrt(WINDOW / scatter)
        return mean * fn.clip((evidence - start) / (full - start), 0, 1)

    return fn.small("disturbance", body, WINDOW, 1)
