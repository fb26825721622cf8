"""A first guess at a mechanism, by linear regression.

The equations are linear in the coefficients. Differences give the accelerations, and a
smooth window over each equation averages their noise out again: the weak form.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.mechanics.equations import imbalance
from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.prior import Guess, Prior
from mbrl.models.mechanics.segments import NUDGE, Record, Segments
from mbrl.models.mechanics.sparse import posterior_root, relevance

WINDOW = 0.3  # [rad] of the fastest motion: the window's standard deviation
MOST_STEPS = 1500
ROUNDS = 5
INDEPENDENT = 0.25  # the worth of a window that overlaps its neighbours


@dataclass(frozen=True)
class WeakForm:
    """The middle `states` (T, n) of `steps`, and their accelerations `pushes` (T, k).

    The motors are `delay` steps late and `lag` steps slow. `counts` (T, k) weigh the equations.
    """

    form: Form
    steps: Segments
    states: Array
    pushes: Array
    delay: int = 0
    lag: float = 0.0
    longest_window: float = np.inf  # [s]
    counts: Array | None = None

    @classmethod
    def of(cls, form: Form, record: Record) -> Self:
        """With the delay at which a linear model best explains the accelerations."""
        steps, time = Segments.cut(record, 1, record.longest_delay), record.stride * record.spec.dt
        steps = steps.take(np.flatnonzero(steps.valid[:, 1])[:MOST_STEPS])
        pushes = np.ascontiguousarray(np.diff(steps.seen, axis=1)[:, 0, form.velocities] / time)
        weak = cls(form, steps, steps.seen.mean(1), pushes)
        known = np.c_[record.space.features(weak.states), np.ones(len(pushes))]

        def loss(delay: int) -> float:
            x = np.c_[known, replace(weak, delay=delay).commands]
            left = np.square(pushes - x @ np.linalg.lstsq(x, pushes)[0]).sum(0)
            return np.log(left + 1e-300).sum()

        return replace(weak, delay=min(weak.delays, key=loss))

    @property
    def delays(self) -> range:
        record = self.steps.record
        return range(0, record.longest_delay + 1, max(record.stride // 2, 1))

    @property
    def commands(self) -> Array:
        """(T, m): the motors' mean outputs."""
        steps, sent = self.steps, lagged(self.steps.actions, self.lag)
        return sent[steps.rows[:, None] + np.arange(steps.record.stride) - self.delay].mean(1)

    def equations(self, forces: Array) -> Array:
        """`forces` (..., T, k), as they count and `smoothed`."""
        return self.smoothed(forces if self.counts is None else forces * self.counts)

    def smoothed(self, values: Array) -> Array:
        """The windows' means (..., rows, k) of `values` (..., T, k)."""
        record = self.steps.record
        time = record.stride * record.spec.dt
        width = max(min(WINDOW / (record.rate * time), self.longest_window / time), 0.5)
        means = scipy.ndimage.gaussian_filter1d(values, width, axis=-2, truncate=3)
        return means[..., :: max(int(width), 1), :]

    def errors(self, sets: Array) -> Array:
        """M v̇ less the forces, (p, rows, k), for `sets` of coefficients (p, c)."""
        blocks, rows = to_blocks(sets), np.c_[self.states, self.commands]
        out = np.empty((len(blocks), *self.pushes.shape, WIDTH))
        imbalance(self.form, blocks, rows, self.pushes, out)
        return self.equations(from_blocks(out, len(sets)))


def lagged(commands: Array, lag: float) -> Array:
    """The mean outputs (T, m) in each step of first-order motors from 0, for a `lag` [steps]."""
    if not lag:
        return commands
    last = np.exp(-1 / lag)
    before = scipy.signal.lfilter([0, 1 - last], [1, -last], commands, axis=0)
    return commands + (1 - last) * lag * (before - commands)


def first_guess(form: Form, prior: Prior, record: Record) -> Guess:
    weak = WeakForm.of(form, record)
    live = prior.basis.any(1) & (np.arange(len(prior.mean)) < Layout.of(form).dead_zone[0])
    error, *nudged = weak.errors(prior.mean + NUDGE * np.pad(prior.basis[live], [(1, 0), (0, 0)]))
    slopes = np.transpose((nudged - error) / NUDGE, (2, 1, 0))  # (k, rows, d)

    grams, pulls = slopes.mT @ slopes, -(slopes * error.T[..., None]).sum(1)
    variance, noise = np.ones(live.sum()), 1e-3 * np.square(error).mean(0)
    for done in range(ROUNDS):
        gram, pull = np.tensordot(INDEPENDENT / noise, grams, 1), INDEPENDENT / noise @ pulls
        variance = relevance(gram, pull, variance, prior.price[live], 4 * (done > 0))
        on, found = variance > 0, np.zeros(len(variance))
        axes, curvatures = posterior_root(gram[np.ix_(on, on)], variance[on])
        found[on] = axes @ (pull[on] @ axes / curvatures)
        noise = np.maximum(np.square(error.T + slopes @ found).mean(1), noise / 10)
    weights, variances = np.zeros(len(live)), 1.0 * prior.core
    weights[live], variances[live] = found, variance
    return Guess(np.where(prior.positive, weights.clip(min=0), weights), variances, weak.delay)
