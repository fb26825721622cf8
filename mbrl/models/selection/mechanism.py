"""A mechanism fitted to some steps, with a residual where that predicts held-out steps better."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from mbrl.core.errors import Array, InputError, NumericalError
from mbrl.core.progress import report
from mbrl.models.base import Bayesian, InputHints
from mbrl.models.mechanics import probing
from mbrl.models.mechanics.arm import proposal as arm
from mbrl.models.mechanics.free_body import proposal as free_body
from mbrl.models.mechanics.identification import Estimate, identify
from mbrl.models.mechanics.kalman import KalmanFilter
from mbrl.models.mechanics.lagrangian import proposal as lagrangian
from mbrl.models.mechanics.lagrangian.terms import is_mechanism
from mbrl.models.mechanics.posterior import MechanismPosterior
from mbrl.models.mechanics.prior import Proposal
from mbrl.models.mechanics.residuals import Residuals
from mbrl.models.mechanics.segments import Record
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.open_loop import open_loop
from mbrl.models.outliers import CONFIRMED, robust_sd
from mbrl.models.selection.cross_validation import (
    FOLDS,
    blocks_of,
    hinted,
    log_error_ratio,
    rows_of,
)
from mbrl.models.steps import Function, Transitions
from mbrl.system.memory import Memory

LEAST_STEPS = 8  # for each state: on fewer, the coefficients could fit any plant
SLIGHT = 0.05  # a residual isn't tried for errors below this share of the usual acceleration
HELPS = np.log(0.9)  # the log of the held-out error with a residual, over that without
HELPS_AN_ARM = np.log(0.7)  # it mostly learns where joints stuck, and slows every plan
# The data shows the model's error only where it has been, so the filter assumes this share or more.
LEAST_DISTURBANCE = 0.05
WORTH_FILTERING = 0.25  # the share of a measured velocity's variance that a filter may leave
SPIN = 6.0  # how many times faster a body's spin may change than a plan resolves
PLAN_TURN = 0.4  # [rad] of the plant's fastest swing, in a step of a plan
ARM_STAGE = 0.033  # [s] at most: an arm's small, slow moves say nothing of how fast it must answer
SPINNING, CYCLIC = 4 * np.pi, 0.02  # a wheel's least travel [rad]; its angle's share of any change


@dataclass(frozen=True)
class MechanismFit:
    """An identified mechanism with its data: a candidate for the held-out rule."""

    steps: Transitions
    estimate: Estimate
    posterior: MechanismPosterior
    residuals: Residuals
    residual: Bayesian | None = None

    @classmethod
    def fit(
        cls,
        steps: Transitions,
        regressor: Bayesian | None,
        propose: Callable[[Record], Proposal] | None = None,
    ) -> Self:
        """With a copy of `regressor` as the residual, if one is given and helps.

        Unless `propose` is given, the spec decides the kind of mechanism.
        """
        spec, derived = steps.memory.spec, steps.memory.derived
        propose = propose or (free_body if spec.body else arm if spec.tree else lagrangian).propose
        moves = steps.rms_change[spec.index(spec.velocities)] > 0
        if not (moves.any() if spec.tree else moves.all()):
            raise NumericalError(
                "A mechanism can't be identified while one of its joints is still."
            )
        record = Record.of(spec, steps.mended_paths(), steps.sent, derived, steps.repeats)
        try:
            with np.errstate(all="ignore"):  # a wild trial step is refused like any other bad one
                estimate = identify(record, propose(record))
                plain = cls(
                    steps, estimate, MechanismPosterior.of(estimate), Residuals.of(estimate)
                )
                sound = (
                    np.isfinite(plain.states).all() and np.isfinite(plain.posterior.wide_root).all()
                )
        except InputError:
            raise
        except (np.linalg.LinAlgError, ValueError) as error:
            raise NumericalError(f"No mechanism fits the data ({error}).") from error
        if not sound:
            raise NumericalError("No mechanism fits the data: the best one diverges on it.")
        if regressor is None or plain.error_share < SLIGHT:
            return plain
        report("Fitting what the mechanism misses")
        both = replace(plain, residual=plain._fit_residual(regressor))
        vars(both).update(states=plain.states, _held_out_means=plain._held_out_means)
        return (
            both if log_error_ratio(both, plain) < (HELPS_AN_ARM if spec.tree else HELPS) else plain
        )

    @classmethod
    def attempt(cls, steps: Transitions, regressor: Bayesian | None) -> Self | None:
        """As `fit`, or None where the spec is no mechanism's or the data can't identify one."""
        spec = steps.memory.spec
        if not is_mechanism(spec) or len(steps.rows) < LEAST_STEPS * spec.n_states:
            return None
        try:
            return cls.fit(steps, regressor)
        except NumericalError:
            return None

    @cached_property
    def memory(self) -> Memory:
        found, memory = self.posterior, self.steps.memory
        hidden = found.mean.form.n_states - memory.spec.n_states
        own = found.has_lag, hidden, self.estimate.segments.record.idle
        return Memory(memory.spec, 0, found.delay, memory.derived, *own)

    @cached_property
    def model_error(self) -> Array:
        """(k,): the sd of each joint's acceleration that is left unexplained."""
        if self.residual is None:
            return self.residuals.model_error()
        x, _ = self._training_rows(slice(None))
        by_fold = self._held_out_residuals(x[:, None].expand(-1, FOLDS, -1)).numpy()
        blocks = blocks_of(self.steps)[self.residuals.steps]
        return self.residuals.model_error(by_fold[np.arange(len(x)), blocks])

    def pooled(self, pushes: Array) -> Array:
        """Sizes of accelerations (k,), made the same for any heading of a body."""
        form, spec = self.posterior.mean.form, self.memory.spec
        if not spec.places:
            return pushes
        sizes = form.on_states(pushes)
        return spec.places.with_velocity(spec.n_states).pooled(sizes)[form.velocities]

    @property
    def error_share(self) -> float:
        """What the mechanism alone misses, as a share of the usual acceleration."""
        left, fit = self.residuals, self.estimate
        moved = ~fit.segments.record.stuck[fit.form.velocities]
        return float((left.model_error() / np.maximum(left.usual, 1e-300))[moved].max())

    @property
    def terms(self) -> int:
        return int(np.count_nonzero(self.estimate.variance))

    @cached_property
    def filter(self) -> KalmanFilter | None:
        """None, if the readings are the whole state and a filter couldn't improve on them much."""
        left, memory = self.residuals, self.memory  # the filter runs on the mechanism alone
        push = np.maximum(left.model_error(), LEAST_DISTURBANCE * left.usual)
        mechanism, density = self.posterior.mean.compact(), self.pooled(push) ** 2 * left.duration
        found = KalmanFilter(mechanism, self.posterior.delay, left.sensor, density)
        if memory.derived or memory.size > memory.spec.n_states:
            return found
        gains = (found.steady_sd(memory) ** 2 / left.sensor)[mechanism.form.velocities]
        return found if gains.min() < WORTH_FILTERING else None

    @cached_property
    def states(self) -> Array:
        """(N, size): the estimated state before each step."""
        if self.filter is None:
            return self.steps.states[:, : self.memory.size]
        paths = self.filter.follow(self.memory, self.steps.mended_paths(), self.steps.sent)
        return np.vstack([path[:-1] for path in paths])

    @property
    def outliers(self) -> np.ndarray:
        """The steps at a glitch, or in a window with a push that the others contradict."""
        length = round(self.residuals.duration / self.steps.memory.spec.dt)
        pushed = self.residuals.steps[self._pushed, None] + np.arange(length)
        return np.union1d(np.flatnonzero(self.steps.outliers), pushed)

    @cached_property
    def wheels(self) -> list[int]:
        """The cyclic coordinates among the angles that spin: the equations don't depend on them."""
        spec, mean = self.memory.spec, self.posterior.mean
        turns = np.max([np.ptp(path, axis=0) for path in self.estimate.segments.record.paths], 0)
        spinning = [place for place in spec.index(spec.angles) if turns[place] > SPINNING]
        if not spinning:
            return []
        (poses, actions), v = self._samples, mean.form.velocities
        after, slopes = mean.linearise(np.c_[poses, actions], actions)
        shares = slopes[:, v].std(0) / (after - np.c_[poses, actions])[:, v].std(0)[:, None]
        return [place for place in spinning if shares[:, place].max() < CYCLIC]

    @property
    def planning_stride(self) -> int:
        """The control steps in a step of a plan, from the plant's own time scales."""
        spec, dt, mean = self.memory.spec, self.memory.spec.dt, self.posterior.mean
        (poses, actions), record = self._samples, self.estimate.segments.record
        if spec.body:  # its spin is quick, but sums to an attitude that isn't
            rate = probing.natural_rate(mean, spec, poses, actions)
            rate = max(rate, record.rate / SPIN)
        else:
            rate = max(mean.natural_rate(poses), record.rate_without(self.wheels))
        longest = round(ARM_STAGE / dt) if self.memory.spec.tree else sys.maxsize
        return max(min(int(PLAN_TURN / (rate * dt)), longest), 1)

    def rollout_errors(self, starts: np.ndarray, horizon: int) -> Array:
        """As `CrossValidated.rollout_errors`."""
        steps, spec, n = self.steps, self.memory.spec, self.memory.spec.n_states
        mechanisms = replace(self.posterior.mean, coefficients=self._held_out_means).compact()
        step = MechanismStep(
            mechanisms, self.memory, self._held_out_residuals if self.residual else None
        )
        rows = starts + np.arange(horizon)[:, None, None]
        known = steps.actions[rows], steps.context_changes(rows, self.memory)
        path = open_loop(step.transition(), self.states[starts], *known)[..., :n]
        return spec.as_read(path, steps.states[starts, :n], self.memory.derived) - steps.after[rows]

    @property
    def _samples(self) -> tuple[Array, Array]:
        """At most 64 states, without their memory, and the actions taken in them."""
        some = slice(None, None, 1 + len(self.states) // 64)
        return self.states[some, : self.memory.motion], self.steps.actions[some]

    @cached_property
    def _held_out_means(self) -> Array:
        blocks = blocks_of(self.steps)[self.estimate.segments.steps]
        return self.estimate.without_blocks(blocks, FOLDS)

    @cached_property
    def _held_out_residuals(self) -> Function:
        assert self.residual is not None
        blocks = blocks_of(self.steps)[self.residuals.steps[~self._pushed]]
        regression = self.residual.regression(*self._training_rows(~self._pushed))
        return self.residual.expand(regression.weights_without(rows_of(blocks)))

    @cached_property
    def _pushed(self) -> np.ndarray:
        missed = abs(self.residuals.missed)
        limit = np.maximum(CONFIRMED * robust_sd(missed), self.residuals.usual / 3)
        return np.count_nonzero(missed > limit, axis=1) > 0

    def _training_rows(self, some: np.ndarray | slice) -> tuple[torch.Tensor, torch.Tensor]:
        step, left = MechanismStep(self.posterior.mean, self.memory), self.residuals
        inputs = step.residual_space.features(left.rows[some])
        return torch.tensor(inputs), torch.tensor(left.missed[some] * step.residual_effect.any(0))

    def _fit_residual(self, regressor: Bayesian) -> Bayesian:
        spec, space = (
            self.memory.spec,
            MechanismStep(self.posterior.mean, self.memory).residual_space,
        )
        scale = space.feature_scale()
        scale[self.memory.motion : space.size] = spec.actuators.reach / 2
        if spec.places:  # it mustn't see the place or the heading: only the matrix's last row
            body = spec.places.with_velocity(spec.n_states)
            scale[np.r_[body.attitude, body.position, *body.horizontal, -5, -4].astype(int)] = 0
        regressor = hinted(copy.deepcopy(regressor), InputHints(scale, np.ones(len(scale), bool)))
        return regressor.fit(*self._training_rows(~self._pushed))
