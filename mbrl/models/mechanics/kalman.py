"""An extended Kalman filter on a mechanism, stepped on through its delay.

The motors' outputs follow from the commands, so only the plant's own state has a covariance.
Reference: Simon, "Optimal State Estimation", 2006, section 13.2.3.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.system.memory import Memory

FIRST_SPEED = 0.3  # the sd of an unmeasured velocity at the first reading, in its scale
PIECE, SETTLING = 800, 200  # [steps] of a long recording
DERAILED = 1e100  # a covariance that only wild readings can cause
LONGEST_GAP = 100  # [steps] without a reading, after which the filter begins afresh


@dataclass(frozen=True)
class KalmanFilter(Saveable, kind="KalmanFilter"):
    """An `Estimator` for a `mechanism` whose motors get each action `delay` steps late.

    For a memory without past actions it predicts the state in which the next action will arrive,
    so that a controller sees a plant with no delay.

    Attributes:
        sensor: (n,) the variance of each reading.
        disturbance: (k,) the spectral density of each joint's unmodelled acceleration.
    """

    mechanism: Mechanism
    delay: int
    sensor: Array
    disturbance: Array

    @cached_property
    def process(self) -> Array:
        """Q (n, n), of white noise on the accelerations."""
        form = self.mechanism.form
        (q, v), dt, drift = form.pairs, form.dt, form.terms.drift(form)
        density = form.on_states(self.disturbance)
        variance = density * dt + drift**2 @ density * dt**3 / 3
        # Nothing in the model moves context, which follows its readings.
        context = ~drift.any(1) & ~np.isin(np.arange(len(drift)), form.velocities)
        process = np.diag(np.where(context, form.scale[: len(drift)] ** 2, variance))
        process[q, v] = process[v, q] = density[v] * dt**2 / 2
        return process

    def measured(self, memory: Memory, derived: Collection[str]) -> np.ndarray:
        """(n,): which of the mechanism's states a reading shows."""
        shown = [name not in derived for name in memory.spec.states]
        return np.array(shown + [False] * memory.hidden)

    def first_variance(self, measured: np.ndarray) -> Array:
        """(n,), given which states are `measured`."""
        spread = FIRST_SPEED * self.mechanism.form.scale[: len(measured)]
        return np.where(measured, self.sensor, spread**2)

    def track(self, memory: Memory) -> "Belief":
        return Belief(self, memory)

    def follow(self, memory: Memory, paths: Sequence[Array], sent: Sequence[Array]) -> list[Array]:
        """The states (T + 1, size) that it finds along each unwrapped path (T + 1, n).

        They run side by side. So do the pieces of a long one, each begun early enough to settle.
        """
        pieces = [(i, t) for i, path in enumerate(paths) for t in range(0, len(path), PIECE)]
        lead = SETTLING + self.delay
        steps = np.arange(min(max(map(len, paths)), PIECE + lead))
        readings, actions = (
            np.stack([runs[i].take(max(t - lead, 0) + steps, 0, mode="clip") for i, t in pieces], 1)
            for runs in (paths, [np.pad(actions, [(0, 1), (0, 0)]) for actions in sent])
        )
        belief, states = self.track(memory), np.empty((*readings.shape[:2], memory.size))
        for state, reading, action in zip(states, readings, actions, strict=True):
            state[:] = belief.observe(reading, memory.derived)
            belief.applied(action)
        found = [np.empty((len(path), memory.size)) for path in paths]
        for (i, t), piece in zip(pieces, states.swapaxes(0, 1), strict=True):
            own = found[i][t : t + PIECE]
            own[:] = piece[min(t, lead) :][: len(own)]
        return found

    def steady_sd(self, memory: Memory) -> Array:
        """(n,): of its error once it has settled, for joints that drift freely."""
        form, measured = self.mechanism.form, self.measured(memory, memory.derived)
        drift = np.eye(len(measured)) + form.dt * form.terms.drift(form)
        read = np.eye(len(measured))[:, measured]
        unit = np.outer(*[np.sqrt(self.first_variance(measured))] * 2)  # for the solver's sake
        scaled = drift * unit[0] / unit[:, :1]
        noise = np.eye(measured.sum())
        prior = scipy.linalg.solve_discrete_are(
            scaled.T, read, self.process / unit + 1e-18 * np.eye(len(read)), noise
        )
        covariance = (
            prior - prior @ read @ np.linalg.solve(read.T @ prior @ read + noise, read.T @ prior)
        ) * unit
        for _ in range(self.delay * (not memory.actions)):
            covariance = drift @ covariance @ drift.T + self.process
        return np.sqrt(covariance.diagonal())[: memory.spec.n_states]


class Belief:
    """The filter's `Tracker`: a `mean` (b, n + m) with the motors' outputs, and a `covariance`."""

    mean: Array
    covariance: Array
    present: Array

    def __init__(self, model: KalmanFilter, memory: Memory) -> None:
        self._model, self._memory, self._spec = model, memory, memory.spec
        self._space = memory.spec.space.extended(memory.hidden)
        self._sent: list[Array] = []  # the `delay` actions before the last reading, and those since
        self._steps: int | None = None  # since the last reading

    def observe(self, reading: Array, derived: Sequence[str]) -> Array:
        spec, model, n = self._spec, self._model, len(self._model.sensor)
        measured = model.measured(self._memory, derived)
        readings = np.zeros((reading.size // spec.n_states, n))
        readings[:, : spec.n_states] = reading.reshape(len(readings), -1)
        readings = self._space.normalised(np.where(measured, readings, 0))
        if self._steps is None or self._steps > LONGEST_GAP or not self._follow(readings, measured):
            resting = np.tile(self._memory.before, (len(readings), 1))
            self.mean, self._sent = np.c_[readings, resting], [resting] * model.delay
            self.covariance = np.tile(
                np.diag(model.first_variance(measured)), (len(readings), 1, 1)
            )
        self._steps = 1
        present = np.where(measured, readings, self.mean[:, :n])
        self.present = present[:, : spec.n_states].reshape(reading.shape)
        state, pending = self.mean, self._sent[: -self._memory.actions - 1 : -1]
        if self._sent and not pending:
            state = model.mechanism.run(state, np.stack(self._sent, 1))
        parts = [state if self._memory.motors else state[:, :n], *pending]
        return np.concatenate(parts, -1).reshape(*reading.shape[:-1], -1)

    def miss(self) -> None:
        if self._steps is not None:
            self._steps += 1

    def applied(self, action: Array) -> None:
        if self._steps is not None and self._steps <= LONGEST_GAP:
            self._sent[self._model.delay + self._steps - 1 :] = [np.array(action, ndmin=2)]

    @np.errstate(all="ignore")
    def _follow(self, readings: Array, measured: np.ndarray) -> bool:
        """Predict up to the `readings` (b, n), and correct. False, if wild ones derailed it."""
        model, n, space = self._model, len(measured), self._space
        mean, covariance = self.mean, self.covariance
        while len(self._sent) > model.delay:
            mean, slopes = model.mechanism.linearise(mean, self._sent.pop(0))
            covariance = slopes @ covariance @ slopes.mT + model.process
        readings = space.aligned(readings, mean[:, :n])  # the covariance holds for the mean's sign
        mean[:, :n] = space.nearest(mean[:, :n], readings)
        cross = covariance[:, measured]
        if not abs(cross).max() < DERAILED:
            return False
        gain = np.linalg.solve(cross[..., measured] + np.diag(model.sensor[measured]), cross).mT
        mean[:, :n] += (gain @ (readings - mean[:, :n])[:, measured, None])[..., 0]
        mean[:, :n], covariance = space.normalised(mean[:, :n]), covariance - gain @ cross
        self.mean, self.covariance = mean, (covariance + covariance.mT) / 2
        return bool(np.isfinite(mean).all())
