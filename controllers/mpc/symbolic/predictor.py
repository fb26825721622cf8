"""A `Predictor`'s step, its Jacobian and its epistemic sd."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import casadi
import numpy as np
import torch
from casadi import DM, MX
from torch import Tensor

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array, InputError
from mbrl.core.tracing import from_torch
from mbrl.models.base import Uncertain
from mbrl.models.black_box import BlackBox
from mbrl.models.grey_box import GreyBox
from mbrl.optim.riccati import CEILING
from mbrl.symbolic import functions as fn

DIFFERENCE = 1e-6  # of a scale, where a step is too long for its exact Jacobian to be written out
NUDGE = 0.01  # of a coefficient's sd
KNOTS = 3  # stages at which the sd is evaluated: a GP's costs as much as 20 steps of its mean


class SymbolicPredictor:
    """All of its functions take rows (w,) of a state and an action, or several side by side.

    Attributes:
        advance: to the next states (size,), without the disturbance.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.spec, self.size = predictor, predictor.spec, predictor.size
        self.width, self.scale = len(predictor.scale), predictor.scale
        step = predictor.transition

        def learned(row: Tensor) -> Tensor:
            return step.function(step.space.features(row[None]) if step.embeds else row[None])

        # Only the learned part is differentiated, which has fewer outputs than the step.
        self._traced = from_torch("model", learned, {"row": predictor.origin})
        self._learned = fn.compact(self._traced)
        self._carry, self._effect = (
            casadi.sparsify(DM(x.numpy())) for x in (step.carry, step.effect)
        )
        self.advance = fn.function("advance", self._advance, self.width)

    @cached_property
    def linearise(self) -> casadi.Function:
        """To the next states and the Jacobians (size, w)."""
        sloped, size = self._sloped(), self.size

        def once(row: MX) -> tuple[MX, MX]:
            value, slopes = sloped(row)
            return self._carry @ row + self._effect @ value, self._carry + self._effect @ slopes

        def body(row: MX) -> tuple[MX, MX]:
            after, jacobian = once(row)
            for _ in range(self.predictor._repeats - 1):
                after, last = once(casadi.vertcat(after, row[size:]))
                jacobian = last @ casadi.vertcat(jacobian, DM.eye(self.width)[size:, :])
            return casadi.densify(after), jacobian

        return fn.function("linearise", body, self.width)

    def epistemic_sd(self, path: MX) -> MX:
        """(n, k) along `path` (w, k): exact at a few knots, and in straight lines between them."""
        stages = np.arange(path.shape[1])
        knots = np.unique(np.linspace(0, stages[-1], KNOTS).round())
        lines = np.array([np.interp(stages, knots, unit) for unit in np.eye(len(knots))])
        sd = casadi.sqrt(self._variances(path[:, knots.astype(int).tolist()]))
        return self.predictor._repeats * sd @ casadi.sparsify(DM(lines))

    def is_beyond_data(self, row: MX, sd: MX) -> MX:
        far, unsure = self.predictor.data_bounds
        distance = casadi.fabs(row[: len(far)] - self.predictor.origin[: len(far)]) * (1 / far)
        return fn.some(casadi.vertcat(distance > 1, sd > unsure))

    @cached_property
    def riccati(self) -> casadi.Function:
        """LQR's step back: (cost to go, Jacobian, weights (w,)) to the cost to go and the gain."""
        size = self.size

        def body(later: MX, jacobian: MX, weights: MX) -> tuple[MX, MX]:
            later = later * casadi.fmin(1, CEILING / casadi.mmax(casadi.diag(later)))
            both = casadi.diag(weights) + jacobian.T @ (later @ jacobian)
            gain = -fn.solve(both[size:, size:], both[size:, :size])
            value = casadi.tril2symm(casadi.tril(both[:size, :size] + both[:size, size:] @ gain))
            return casadi.densify(value), gain

        return fn.small("riccati", body, (size, size), (size, self.width), self.width)

    def _advance(self, row: MX) -> MX:
        for _ in range(self.predictor._repeats):
            after = self._carry @ row + self._effect @ self._learned(row)
            row = casadi.vertcat(after, row[self.size :])
        return casadi.densify(after)

    def _sloped(self) -> casadi.Function:
        learned, width = self._learned, self.width
        unrolled = learned.is_a("SXFunction")
        if not unrolled or learned.n_instructions() <= fn.UNROLLED:
            row = (casadi.SX if unrolled else MX).sym("row", width)
            value = (self._traced.expand() if unrolled else self._traced).call([row], True)[0]
            return casadi.Function("sloped", [row], [value, casadi.jacobian(value, row)], fn.CALLED)
        nudges = DIFFERENCE * self.scale

        def differenced(row: MX) -> tuple[MX, MX]:
            values = learned.map(1 + width)(row + np.c_[np.zeros(width), np.diag(nudges)])
            return values[:, 0], (values[:, 1:] - values[:, 0]) @ casadi.diag(DM(1 / nudges))

        return fn.function("differenced", differenced, width)

    def _variances(self, rows: MX) -> MX:
        model: Any = self.predictor._model
        if isinstance(model, GreyBox):
            step = model._mean_step

            def features(rows: Tensor) -> Tensor:
                x, _, commands = step.split(rows)
                return step.residual_space.features(torch.cat([x, commands], -1))

            placed = step.residual_effect[: self.spec.n_states] ** 2
            residual = self._of_regressor(model.residual, features, placed, rows)
            return self._of_mechanism(model)(rows) + residual
        if not isinstance(model, BlackBox):
            raise InputError(f"A {type(model).__name__} has no C form. Export MPC on a Dynamics.")
        placed = np.diag(model.fitted.calibration)[:, model.fitted.kinematics.learned]
        return self._of_regressor(model.regressor, self.predictor.space.features, placed, rows)

    def _of_mechanism(self, model: GreyBox) -> casadi.Function:
        """As `MechanismPosterior.variance`."""
        posterior, mean = model.mechanism, model.mechanism.mean.coefficients[0]
        used = np.flatnonzero(posterior.wide_root.any(1) | (mean != 0))

        def after(row: Tensor, coefficients: Tensor) -> Tensor:
            own: Any = coefficients[None] @ row.new_tensor(np.eye(len(mean))[used])
            mechanism = replace(posterior.mean, coefficients=own)
            x, outputs, commands = model._mean_step.split(row)
            return mechanism.integrate(x, mechanism.actuate(outputs, commands)[0])

        examples = {"row": self.predictor.origin, "coefficients": mean[used]}
        plain = fn.compact(from_torch("mechanism", after, examples))
        tried = mean[used, None] + NUDGE * np.pad(posterior.wide_root[used], [(0, 0), (1, 0)])

        def body(row: MX) -> MX:
            states = plain.map(tried.shape[1])(row, tried)[: self.spec.n_states, :]
            return casadi.sum2(((states[:, 1:] - states[:, 0]) / NUDGE) ** 2)

        return fn.function("variance", body, self.width)

    def _of_regressor(self, regressor: Any, features: Any, placed: Array, rows: MX) -> MX:
        """`placed` (n, o) times its variance at the `features` of `rows` (w, k)."""
        if not isinstance(regressor, Uncertain):
            return MX.zeros(len(placed), rows.shape[1])

        def body(flat: Tensor) -> Tensor:
            variance = regressor.variance(features(flat.reshape(-1, self.width)))
            return variance.double() @ flat.new_tensor(placed.T)

        example = {"rows": np.tile(self.predictor.origin, rows.shape[1])}
        return from_torch("variance", body, example)(casadi.vec(rows)).reshape((len(placed), -1))
