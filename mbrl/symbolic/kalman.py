"""A `KalmanFilter`'s step in CasADi. Its model is the mechanism's torch code, traced."""

from collections.abc import Collection

import casadi
import numpy as np
import torch
from casadi import SX

from mbrl.core.errors import InputError
from mbrl.core.tracing import from_torch
from mbrl.models.estimator import Estimator
from mbrl.models.mechanics.kalman import DERAILED, LONGEST_GAP, KalmanFilter
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.symbolic.functions import CALLED, solve
from mbrl.symbolic.registers import Registers, is_finite
from mbrl.system.memory import Memory


def filtered(
    model: Estimator,
    memory: Memory,
    reading: SX,
    derived: Collection[str],
    sent: SX,
    registers: Registers,
) -> tuple[SX, SX]:
    """What `Belief.observe` returns for a `reading` (n,) after the action `sent`, and `present`.

    A step without a reading is predicted at once, and so every step takes the same time.
    """
    if not isinstance(model, KalmanFilter):
        raise InputError(f"This policy's estimator, a {type(model).__name__}, has no C form.")
    spec, n, m = memory.spec, len(model.sensor), memory.spec.n_actions
    is_measured, attitude = model.measured(memory, derived), list(spec.space.attitude)
    reading = casadi.vertcat(reading, SX.zeros(memory.hidden))
    if attitude:
        reading[attitude] /= casadi.norm_2(reading[attitude])
    measured, step = np.flatnonzero(is_measured).tolist(), _Step(model.mechanism)
    sizes = n + m, n * n, m * model.delay, 1
    kept = [registers.add(np.zeros(size)) for size in sizes]
    mean, covariance, waiting, age = (register.before for register in kept)

    commands = casadi.vertcat(waiting, sent)  # the oldest first
    mean, slopes = step.linearised(mean, commands[:m, 0])
    covariance = slopes @ covariance.reshape((n, n)) @ slopes.T + model.process
    predicted = casadi.vertcat(mean, casadi.vec(covariance), commands[m:, 0])

    for i in spec.space.angles:
        mean[i] = reading[i] + casadi.remainder(mean[i] - reading[i], 2 * np.pi)
    cross = covariance[measured, :]
    gain = solve(cross[:, measured] + np.diag(model.sensor[measured]), cross).T
    aligned = SX(reading)
    if attitude:
        aligned[attitude] *= 1 - 2 * (casadi.dot(reading[attitude], mean[attitude]) < 0)
    mean[:n] += gain @ (aligned - mean[:n])[measured]
    if attitude:
        mean[attitude] /= casadi.norm_2(mean[attitude])
    covariance -= gain @ cross
    corrected = casadi.vertcat(mean, casadi.vec(covariance + covariance.T) / 2, commands[m:, 0])

    rest, first = memory.before, np.diag(model.first_variance(is_measured))
    fresh = casadi.vertcat(reading, rest, first.ravel(), np.tile(rest, model.delay))
    sound = casadi.vertcat(age > 0, age <= LONGEST_GAP, casadi.vec(casadi.fabs(cross) < DERAILED))
    follows = casadi.logic_and(casadi.logic_all(sound), is_finite(mean))
    belief, readable = casadi.if_else(follows, corrected, fresh), is_finite(reading)
    after = casadi.vertcat(
        casadi.if_else(readable, belief, predicted), casadi.if_else(readable, 1, age + (age > 0))
    )
    ends = np.cumsum([0, *sizes]).tolist()
    for register, value in zip(kept, casadi.vertsplit(after, ends), strict=True):
        registers.write(register, value)

    state, present = belief[: n + m], belief[:n]
    present[measured] = reading[measured]
    on_the_way = [belief[start : start + m] for start in range(ends[2], ends[3], m)]
    if not memory.actions:
        for command in on_the_way:
            state = step(state, command)
    pending = on_the_way[::-1][: memory.actions]
    return casadi.vertcat(state if memory.motors else state[:n], *pending), present


class _Step:
    """A mechanism's control period, for states (n + m,) that end with the motors' outputs."""

    def __init__(self, mechanism: Mechanism) -> None:
        form = mechanism.form
        self._n = n = form.n_states
        self._substeps, typical = form.substeps, form.scale / 3
        brief = mechanism.compact().reformed(dt=form.dt / form.substeps, substeps=1)
        self._actuate = from_torch(
            "motors",
            lambda outputs, commands: torch.cat(mechanism.actuate(outputs, commands)),
            {"outputs": typical[n:], "commands": 2 * typical[n:]},
        ).expand()
        substep = from_torch("mechanism", brief.integrate, {"x": typical[:n], "u": typical[n:]})
        x, u = SX.sym("x", n), SX.sym("u", len(typical) - n)
        after = substep.expand()(x, u)
        # Each is one C function, so that the file grows with neither the delay nor the substeps.
        self._plain = casadi.Function("substep", [x, u], [after], CALLED)
        self._sloped = casadi.Function("sloped", [x, u], [after, casadi.jacobian(after, x)], CALLED)

    def __call__(self, state: SX, command: SX) -> SX:
        x, (mean, last) = state[: self._n], self._motors(state, command)
        for _ in range(self._substeps):
            x = self._plain(x, mean)
        return casadi.vertcat(x, last)

    def linearised(self, state: SX, command: SX) -> tuple[SX, SX]:
        """The next state, and the Jacobian (n, n) of the plant's own."""
        x, (mean, last) = state[: self._n], self._motors(state, command)
        slopes = SX.eye(self._n)
        for _ in range(self._substeps):
            x, latest = self._sloped(x, mean)
            slopes = latest @ slopes
        return casadi.vertcat(x, last), slopes

    def _motors(self, state: SX, command: SX) -> list[SX]:
        return casadi.vertsplit_n(self._actuate(state[self._n :], command), 2)
