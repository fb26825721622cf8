"""A first guess at a mechanism, by linear regression.

The equations are linear in the coefficients. Differences give the accelerations, and a
smooth window over each equation averages their noise out again: the weak form.
"""

from dataclasses import replace

import numpy as np
import scipy.ndimage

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


def first_guess(form: Form, prior: Prior, record: Record) -> Guess:
    longest = record.longest_delay
    steps, time = Segments.cut(record, 1, longest), record.stride * record.spec.dt
    steps = steps.take(np.flatnonzero(steps.valid[:, 1])[:MOST_STEPS])
    states, pushes = steps.seen.mean(1), np.diff(steps.seen, axis=1)[:, 0, form.velocities] / time
    delay = _delay(steps, states, pushes, longest)
    rows = np.c_[states, replace(steps, delay=delay).commands[:, -1].mean(1)]

    live = prior.basis.any(1) & (np.arange(len(prior.mean)) < Layout.of(form).dead_zone[0])
    blocks = to_blocks(prior.mean + NUDGE * np.pad(prior.basis[live], [(1, 0), (0, 0)]))
    out = np.empty((len(blocks), *pushes.shape, WIDTH))
    imbalance(form, blocks, rows, np.ascontiguousarray(pushes), out)
    width = max(WINDOW / (record.rate * time), 0.5)
    out = scipy.ndimage.gaussian_filter1d(out, width, axis=1, truncate=3)[:, :: max(int(width), 1)]
    error, *nudged = from_blocks(out, live.sum() + 1)
    slopes = np.transpose((nudged - error) / NUDGE, (2, 1, 0))  # (k, rows, d)

    grams, pulls = slopes.mT @ slopes, -(slopes * error.T[..., None]).sum(1)
    variance, noise = np.ones(live.sum()), 1e-3 * np.square(error).mean(0)
    for done in range(ROUNDS):
        gram, pull = np.tensordot(0.25 / noise, grams, 1), 0.25 / noise @ pulls
        variance = relevance(gram, pull, variance, prior.price[live], 4 * (done > 0))
        on, found = variance > 0, np.zeros(len(variance))
        axes, curvatures = posterior_root(gram[np.ix_(on, on)], variance[on])
        found[on] = axes @ (pull[on] @ axes / curvatures)
        noise = np.maximum(np.square(error.T + slopes @ found).mean(1), noise / 10)
    weights, variances = np.zeros(len(live)), 1.0 * prior.core
    weights[live], variances[live] = found, variance
    return Guess(np.where(prior.positive, weights.clip(min=0), weights), variances, delay)


def _delay(steps: Segments, states: Array, pushes: Array, longest: int) -> int:
    """The shift of the actions at which a linear model best explains the accelerations."""
    known = np.c_[steps.record.space.features(states), np.ones(len(states))]

    def loss(delay: int) -> float:
        x = np.c_[known, replace(steps, delay=delay).commands[:, -1].mean(1)]
        left = np.square(pushes - x @ np.linalg.lstsq(x, pushes)[0]).sum(0)
        return np.log(left + 1e-300).sum()

    return min(range(0, longest + 1, max(steps.record.stride // 2, 1)), key=loss)
