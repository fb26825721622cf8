"""Finding a mechanism's coefficients and delay, by sparse Bayesian output-error least squares.

Levenberg-Marquardt steps on the segments' errors alternate with new estimates of the noise, and of
each coefficient's prior variance (Tipping, JMLR 2001). The latter takes out the terms that the
mechanism lacks. The segments' starts are eliminated by their Schur complement.
"""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.core.simd import WIDTH
from mbrl.models.coverage import representative
from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.prior import SMALL, Guess, Prior, Proposal
from mbrl.models.mechanics.segments import WILD, Record, Segments
from mbrl.models.mechanics.sparse import BROAD, posterior_root, relevance

SHORT, LONG = 0.6, 2.0  # [rad] of the fastest motion in a segment: at first, and in the end
MOST_STEPS = 1500  # of the segments together, for two joints
TAILS = 4.0  # the degrees of freedom of the errors' Student distribution
HEAVY = 0.7  # its scale understates the variance of Gaussian errors by about this factor
CLEAR = 6.0  # [nats] by which a longer delay, or saturation, must improve the fit
DAMPINGS = np.r_[0, np.geomspace(0.3, 1e7, WIDTH - 6), np.zeros(5)][:, None]
LENGTHS = np.r_[np.ones(WIDTH - 5), 0.7, 0.5, 0.25, 0.1, 0][:, None]


@dataclass
class Estimate:
    """A fit in progress.

    Attributes:
        weights, variance: (c,) the coefficients in the `prior`'s basis, and their prior variances.
        starts: (S, n) of the segments.
        noise: (measured,) the variance of a usual error.
        worth: of a step, in independent ones. It is below 1 where errors are a lasting model error.
        unabsorbed: (measured,) the share of the noise that the starts don't fit away.
    """

    form: Form
    prior: Prior
    segments: Segments
    weights: Array
    variance: Array
    starts: Array
    noise: Array
    worth: float = 1.0
    loss: float = np.inf
    unabsorbed: Array | float = 1.0

    @property
    def coefficients(self) -> Array:
        return self.prior.mean + self.weights @ self.prior.basis

    def on(self, segments: Segments) -> Self:
        return replace(self, segments=segments, starts=segments.seen[:, 0])

    def fitted_starts(self) -> Array:
        """The `starts` after a Gauss-Newton step in them alone."""
        follows = self.equations(np.zeros(len(self.weights), bool)).follows
        return self.starts - follows[..., 0] * self.form.scale[: self.starts.shape[1]]

    def without_blocks(self, blocks: np.ndarray, count: int) -> Array:
        """The coefficients (count, c) as fitted without each block, given each segment's (S,).

        Each is a Gauss-Newton step from the fit to all.
        """
        live, weights = self.variance > 0, np.tile(self.weights, (count, 1))
        normal = self.equations(live)
        for block, row in enumerate(weights):
            rest = Normal(normal.rows[blocks != block], normal.follows)
            row[live] += rest.moves(row[live], self.variance[live])[0]
        weights = np.where(self.prior.positive, weights.clip(min=0), weights)
        return self.prior.mean + weights @ self.prior.basis

    def equations(self, live: np.ndarray, floor: Array | None = None) -> "Normal":
        """The linearised problem in the `live` weights. With a `floor`, the noise is refitted."""
        error, slopes, on_starts = self.segments.linearise(
            self.form, self.coefficients, self.starts, self.prior.basis[live]
        )
        valid, count = self.segments.valid[..., None], error.shape[-1]
        trust = valid * (TAILS + count) / (TAILS + (error**2 / self.noise).sum(-1, keepdims=True))
        if floor is not None:
            squares = (trust * error**2).sum((0, 1)) / trust.sum()
            self.noise = np.maximum(squares / self.unabsorbed, floor)
            trusted = np.sqrt(trust / self.noise) * error
            follow = (trusted[:, 1:] * trusted[:, :-1]).sum() / max(
                np.square(trusted).sum(), 1e-300
            )
            self.worth = HEAVY * float(np.clip((1 - follow) / (1 + follow), 0.05, 1))
        gain = np.sqrt(self.worth * trust / self.noise)[..., None]
        both, on_starts = (
            (gain * part).reshape(len(error), -1, part.shape[-1])
            for part in (np.concatenate([slopes, error[..., None]], -1), on_starts)
        )
        gram = on_starts.mT @ on_starts
        gram += (1 + 1e-12 * gram.diagonal(0, 1, 2))[..., None] * np.eye(gram.shape[-1])
        fitting = np.linalg.solve(gram, on_starts.mT)
        leverage = (fitting.mT * on_starts).reshape(-1, count, gram.shape[-1]).sum((0, 2))
        self.unabsorbed, follows = (1 - leverage / valid.sum()).clip(min=0.01), fitting @ both
        return Normal(both - on_starts @ follows, follows)

    def step(self, floor: Array | None, *, prune: bool = False) -> None:
        """One round. Many dampings and lengths of step are tried at once, in a SIMD vector."""
        live, variance = self.variance > 0, self.variance.copy()
        normal = self.equations(live, floor)
        if prune:
            pull = normal.gram @ self.weights[live] - normal.gradient
            variance[live] = relevance(normal.gram, pull, variance[live], self.prior.price[live], 6)
        moves = np.hstack([LENGTHS * normal.moves(self.weights[live], variance[live]), LENGTHS])
        tried = np.tile(self.weights, (WIDTH, 1))
        tried[:, live] += moves[:, :-1]
        tried = np.where(self.prior.positive, tried.clip(min=0), tried)
        moves[:, :-1], scale = (
            (tried - self.weights)[:, live],
            self.form.scale[: self.starts.shape[1]],
        )
        starts = self.starts - (normal.follows @ moves.T).transpose(2, 0, 1) * scale
        errors = self.segments.errors(self.form, self.prior.mean + tried @ self.prior.basis, starts)
        terms = (TAILS + len(self.noise)) * np.log1p(errors**2 @ (1 / (TAILS * self.noise)))
        # A term that is to shrink stays for now, if the step that would shrink it overshoots.
        penalty = (tried**2 / np.where(live, np.maximum(variance, self.variance), np.inf)).sum(1)
        leaving = live & (variance == 0)
        penalty += (tried[:, leaving] != 0) @ (self.prior.price[leaving] + 1)
        best = int((losses := (self.worth * terms.sum((1, 2)) + penalty) / 2).argmin())
        self.weights, self.starts, self.loss = tried[best], starts[best], losses[best]
        self.variance = np.maximum(variance, self.weights**2 / BROAD)

    def refined(self, rounds: int = 2, **changes: object) -> Self:
        """A changed copy after a few rounds under the same noise, so that the losses compare."""
        other = replace(self, **changes)  # type: ignore[arg-type]
        for _ in range(rounds):
            other.step(None)
        return other

    def root(self, variance: Array) -> Array:
        """(c, r): a root of the coefficients' covariance, under this prior `variance` (c,)."""
        live = (variance > 0) & self.prior.basis.any(1)
        axes, curvatures = posterior_root(self.equations(live).gram, variance[live])
        root = self.prior.basis[live].T @ (axes / np.sqrt(curvatures))
        return root if self.prior.root is None else np.c_[root, self.prior.root]


class Normal:
    """Normal equations in d weights, from each segment's `rows` (S, r, d + 1) of slopes and errors.

    `follows` (S, n, d + 1) is how the starts move with the weights, and by themselves.
    """

    def __init__(self, rows: Array, follows: Array) -> None:
        self.rows, self.follows = rows, follows
        flat = rows.reshape(-1, rows.shape[-1])
        products = flat.T @ flat
        self.gram, self.gradient = products[:-1, :-1], products[:-1, -1]

    def moves(self, weights: Array, variance: Array) -> Array:
        """(WIDTH, d): a step for each of `DAMPINGS`. Weights without a `variance` go to 0."""
        dropped = np.where(variance > 0, 0, -weights)
        axes, curvatures = posterior_root(self.gram, variance)
        pull = weights / np.where(variance > 0, variance, np.inf)
        slope = (self.gradient + self.gram @ dropped + pull) @ axes
        return dropped - slope / (curvatures + DAMPINGS) @ axes.T


def identify(record: Record, proposal: Proposal) -> Estimate:
    """The most probable mechanism for `record`."""
    form, prior, guesses, lengths, idle = proposal
    record = replace(record, idle=idle)
    turn, layout = record.rate * record.stride * record.spec.dt, Layout.of(form)
    longest, least = record.longest_delay, 1 if record.measured.all() else 4
    short, long = (
        _segments(record, max(round(angle / turn), least, length), longest)
        for angle, length in zip((SHORT, LONG), lengths, strict=True)
    )

    changes = np.diff(short.seen, axis=1)[short.valid[:, 1:]]
    usual = np.maximum(np.square(changes).mean(0), 1e-18 * form.scale[: form.n_states] ** 2)
    floor = np.maximum(1e-8 * usual, record.resolution() ** 2 / 24)
    floor = np.where(record.stuck, WILD**2, floor)[record.measured]
    usual = usual[record.measured]

    def begin(guess: Guess) -> Estimate:
        report("Identifying the mechanism", 0.1)
        segments = replace(short, delay=guess.delay)
        fit = Estimate(form, prior, segments, *guess[:2], short.seen[:, 0], usual)
        # If the noise fell at once to that of the calm steps, the violent would pass for outliers.
        for share in np.geomspace(1, 1e-4, 10) if guess.blind else np.geomspace(0.1, 1e-4, 5):
            fit.step(np.maximum(share * usual, floor))
        return fit

    fit, small = (
        min(map(begin, guesses), key=lambda fit: np.log(fit.noise).sum()),
        prior.core.sum() < SMALL,
    )
    for stage in range(3):
        report("Identifying the mechanism", (stage + 1) / 4)
        if stage == 1:
            fit = fit.on(replace(long, delay=fit.segments.delay)).refined(1)
        if small or stage == 1:  # every term gets another chance
            everything = prior.basis.any(1) & ~(prior.switches & (fit.variance == 0))
            fit.variance = everything * np.maximum(fit.variance, 0.1 if small else 1e-3)
        for prune in [False] * int(small) + [True] * 4:
            fit.step(floor, prune=prune)
        if stage < 2:
            fit = _with_best_delay(_with_saturation(fit, layout) if stage else fit, layout, longest)
    fit.variance = np.where(
        fit.variance > 0, BROAD, 0.0
    )  # the terms that are left need no shrinking
    for _ in range(2):
        fit.step(floor)
    return fit


def _segments(record: Record, length: int, longest_delay: int) -> Segments:
    length = max(min(length, max(map(len, record.sent)) // record.stride), 1)
    segments = Segments.cut(record, length, longest_delay)
    most = max(2 * MOST_STEPS // max(len(record.spec.velocities), 2) // length, 1)
    if len(segments) <= most:
        return segments
    # A long balance mustn't crowd the swings out.
    middles = record.space.features(segments.seen[:, length // 2])
    order = representative(middles / np.maximum(middles.std(0), 1e-300), most // 2)
    return segments.take(np.sort(order[:most]))


def _with_best_delay(fit: Estimate, layout: Layout, longest: int) -> Estimate:
    """Trade delay against the motors' lag, for as long as that helps."""
    lags = layout.lag[fit.prior.basis[layout.lag, layout.lag] > 0]  # motors may share one
    dt, unit = fit.segments.record.spec.dt, fit.prior.basis[lags, lags]
    fit = copy.copy(fit)
    fit.variance = fit.variance.copy()
    fit.variance[lags] = 1
    fit, tried = fit.refined(1), {fit.segments.delay}
    jump = max(fit.segments.record.stride // 2, 1)
    while jump:
        for change in (-jump, jump):
            if (delay := fit.segments.delay + change) in tried or not 0 <= delay <= longest:
                continue
            tried.add(delay)
            weights = fit.weights.copy()
            weights[lags] = (weights[lags] - change * dt / unit).clip(min=0)
            other = fit.refined(3, weights=weights, segments=replace(fit.segments, delay=delay))
            if other.loss < fit.loss - np.sign(change):
                fit = other
                break
        else:
            jump //= 2
    return fit


def _with_saturation(fit: Estimate, layout: Layout) -> Estimate:
    """A fit in which each motor saturates, if that is clearly better."""
    fit = fit.refined(1)
    for i, most in enumerate(abs(fit.segments.commands).max((0, 1, 2))):
        if most > 0 and fit.prior.switches[layout.saturation[i]]:
            place, weights, variance = layout.saturation[i], fit.weights.copy(), fit.variance.copy()
            weights[place] = 1 / (0.75 * most * fit.prior.basis[place, place])
            variance[place] = 10 * weights[place] ** 2
            other = fit.refined(4, weights=weights, variance=variance)
            fit = other if other.loss < fit.loss - CLEAR else fit
    return fit
