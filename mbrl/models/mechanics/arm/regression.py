"""An arm's coefficients from its inverse dynamics, at the steps in which each joint moves.

Those equations hold exactly, whatever the other joints do. A simulation doesn't where joints stick,
since its friction is rounded off. Reference: Gautier, ICRA 1997.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.arm.terms import Links
from mbrl.models.mechanics.form import Layout
from mbrl.models.mechanics.prior import UNUSUAL, Prior
from mbrl.models.mechanics.segments import NUDGE
from mbrl.models.mechanics.sparse import posterior_root, relevance
from mbrl.models.mechanics.weak_form import INDEPENDENT, WeakForm

SLOW = 0.15  # of a joint's RMS speed: below this, the sign of its friction is in doubt
WINDOW = 0.03  # [s]: however slow its moves, an arm's torques change this quickly
LAGS = 0.0, 0.5, 1.0, 2.0, 4.0  # [steps] that are tried for the motors
TINY = 1e-300


class Regression(NamedTuple):
    """`weights` (c,) and their prior `variance` (c,), for the delay and the lag of `weak`."""

    weak: WeakForm
    prior: Prior
    weights: Array
    variance: Array
    loss: float = np.inf
    root: Array = np.zeros((0, 0))  # (c, r): of the coefficients' covariance

    @property
    def coefficients(self) -> Array:
        return self.prior.mean + self.weights @ self.prior.basis


def while_moving(weak: WeakForm) -> WeakForm:
    """With each joint's equations only where it moves, and with friction that isn't rounded off."""
    form, steps = weak.form, weak.steps
    speeds = steps.seen[..., form.velocities]
    slow = SLOW * np.sqrt(np.square(speeds).mean((0, 1)))
    moving = (speeds > slow).all(1) | (speeds < -slow).all(1)
    counts = moving & ~steps.record.stuck[form.velocities]
    return replace(
        weak, form=form._replace(dt=1e-9, softness=0.1), counts=1.0 * counts, longest_window=WINDOW
    )


def regress(
    fit: Regression, rounds: int, *, gains: bool = False, prune: bool = False
) -> Regression:
    """Gauss-Newton steps, each with the delay and the lag that suit it best.

    The motors' gains stay, or else their mean does: all would shrink to nothing together. To
    `prune` is to take out the terms whose price the data doesn't pay.
    """
    weak, prior, weights, variance = fit.weak, fit.prior, fit.weights.copy(), fit.variance.copy()
    form, terms, layout = weak.form, weak.form.terms, Layout.of(weak.form)
    assert isinstance(terms, Links) and weak.counts is not None
    motors = terms.places(form).gains[: len(layout.lag)]
    driven, moved = terms.inputs[: len(motors), 0], np.count_nonzero(weak.counts, axis=0) > 0
    live = prior.core.copy()
    live[motors] = gains
    together = np.isin(np.flatnonzero(live), motors[moved[driven]])
    options = [replace(weak, delay=delay, lag=lag) for lag in LAGS for delay in weak.delays]
    pushed = fit.coefficients[motors, None] * np.eye(len(moved))[driven]
    torques = weak.equations(np.array([option.commands for option in options]) @ pushed)
    best = [(option.delay, option.lag) for option in options].index((weak.delay, weak.lag))
    lagging = UNUSUAL * np.array([option.lag > 0 for option in options])
    nudges, noise = NUDGE * np.pad(prior.basis[live], [(1, 0), (0, 0)]), None
    for _ in range(rounds):
        error, *nudged = options[best].errors(prior.mean + weights @ prior.basis + nudges)
        slopes = np.moveaxis((nudged - error) / NUDGE, 0, -1)  # (rows, k, d)
        if noise is None:
            noise = np.square(error).mean(0) * (1 if prune else 1e-2) + TINY
        gain = np.sqrt(INDEPENDENT / noise)
        rows = (slopes * gain[:, None]).reshape(-1, live.sum())
        targets = (slopes @ weights[live] - error - torques[best] + torques) * gain
        targets = targets.reshape(len(options), -1)
        gram, pulls = rows.T @ rows, targets @ rows
        gram += gram.diagonal()[together].sum() * np.outer(together, together)
        if prune:
            price = prior.price[live]
            kept = relevance(gram, pulls[best], variance[live], price.clip(min=1e-9), 2, price > 0)
            variance[live] = kept
        axes, curvatures = posterior_root(gram, variance[live])
        explained = (np.square(pulls @ axes) / curvatures).sum(1)
        best = int((np.square(targets).sum(1) - explained + lagging).argmin())
        weights[live] = _inside(gram, pulls[best], variance[live], prior.positive[live])
        left = (rows @ weights[live] - targets[best]).reshape(error.shape) / gain
        noise = np.maximum(np.square(left).mean(0), noise / 10)

    fit = Regression(options[best], prior, weights, variance)
    noise = np.square(fit.weak.errors(fit.coefficients[None])[0]).mean(0) + TINY
    # Smaller torques all round would have smaller errors, and be no better for it.
    log_error = np.log(noise) @ moved / 2 - np.log(abs(fit.coefficients[motors])) @ moved[driven]
    loss = np.nan_to_num(INDEPENDENT * len(error) * log_error + weights @ weights / 2, nan=np.inf)
    root = prior.basis[live].T @ (axes / np.sqrt(curvatures))
    return fit._replace(loss=float(loss), root=root[:, root.any(0)])


def _inside(gram: Array, pull: Array, variance: Array, positive: np.ndarray) -> Array:
    """The most probable weights, with the `positive` ones at zero where they would be below."""
    free = variance > 0
    while True:
        found, own = np.zeros(len(free)), np.ix_(free, free)
        found[free] = np.linalg.solve(gram[own] + np.diag(1 / variance[free]), pull[free])
        if not (negative := positive & (found < 0)).any():
            return found
        free &= ~negative
