"""Costs along a path, with the slopes that a solver needs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch

from controllers.mpc.output_goals import OutputGoal
from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.optim.sqp import Quadratic
from mbrl.system.costs import Cost, cost_at
from mbrl.system.space import StateSpace


class Terms(Protocol):
    @property
    def typical(self) -> float:
        """About what a stage costs in a poor state."""

    @property
    def least(self) -> float:
        """What a stage costs at the goal, or minus infinity if that isn't known."""

    def values(self, paths: Array) -> Array:
        """The cost (..., T) of each stage of `paths` (..., T, w)."""

    def expand(self, path: Array) -> Quadratic:
        """The total near one path."""


@dataclass(frozen=True)
class GoalTerms:
    """A built-in cost in NumPy, with `targets` (T, w) and `weights` (T, w) or (w,).

    The Hessian is that of a parabola which touches the cost and lies above it everywhere. So a
    step never overshoots on the cost's account, even where that curves downwards. That of any
    `outputs` is Gauss-Newton's.
    """

    predictor: Predictor
    targets: Array
    weights: Array
    typical: float
    saturating: bool = False
    outputs: Sequence[OutputGoal] = ()
    least: ClassVar[float] = 0.0

    def values(self, paths: Array) -> Array:
        errors = self.predictor.space.aligned(paths, self.targets) - self.targets
        return self._of(errors, [goal.residuals(paths) for goal in self.outputs])

    def _of(self, errors: Array, residuals: list[Array]) -> Array:
        distances = np.vecdot(np.square(self.predictor.space.chord(errors)), self.weights)
        for part in residuals:
            distances += np.vecdot(part, part)
        return -np.expm1(-distances / 2) if self.saturating else distances

    def expand(self, path: Array) -> Quadratic:
        space, outputs = self.predictor.space, [goal.linearise(path) for goal in self.outputs]
        errors = space.difference(path, space.aligned(self.targets, path))
        values = self._of(errors, [residuals for residuals, _ in outputs])
        slopes = (1 - values[:, None]) if self.saturating else np.full((len(path), 1), 2.0)
        curvature = slopes * self.weights * _shortening(space, errors)
        gradients, hessians = curvature * errors, curvature[..., None] * np.eye(space.size)
        for residuals, jacobians in outputs:
            gradients += slopes * (residuals[:, None] @ jacobians)[:, 0]
            hessians += (slopes[..., None] * jacobians).mT @ jacobians
        return Quadratic(values.sum(), gradients, hessians)


def _shortening(space: StateSpace, errors: Array) -> Array:
    """(T, w): the slope of half the squared `chord` of `errors`, over those errors."""
    ratios = np.ones(errors.shape)
    for i in space.angles:
        angle = abs(errors[:, i]) + 1e-100
        ratios[:, i] = np.sin(angle) / angle
    if attitude := list(space.attitude):
        halves = np.linalg.norm(errors[:, attitude], axis=1, keepdims=True) / 2
        ratios[:, attitude] = 1 / np.sinc(2 * np.arcsin(halves.clip(max=0.9)) / np.pi)
    return ratios


class TorchTerms:
    """Any torch cost. Where it curves downwards, the Hessian's sign is turned.

    Its slopes come from a trace while that agrees with it, and else from autograd: a cost may
    branch, or read a variable that its user changes.
    """

    least = -np.inf

    def __init__(self, predictor: Predictor, cost: Cost, traced: Any = None) -> None:
        """`traced` is the cost's `traced_stage`, if it has one."""
        self._cost, self._scale, self._times = cost, predictor.scale, np.zeros(1)
        self._n, self._size = predictor.spec.n_states, predictor.size
        noise = np.random.default_rng(0).uniform(-1, 1, (1, 256, len(self._scale)))
        values = abs(self.values(predictor.origin + predictor.scale * noise))
        self.typical = float(np.quantile(np.nan_to_num(values, posinf=0), 0.9))
        self._traced = traced

    def at(self, times: Array) -> Self:
        """For stages at these `times` (T,) [s], which the cost may take."""
        timed = copy.copy(self)
        timed._times = times
        return timed

    def values(self, paths: Array) -> Array:
        with torch.inference_mode():
            rows = torch.tensor(paths.reshape(-1, *paths.shape[-2:]))
            return self._of(rows).double().numpy().reshape(paths.shape[:-1])

    def expand(self, path: Array) -> Quadratic:
        values, units = self.values(path), np.outer(self._scale, self._scale)
        gradients, hessians = self._from_trace(path, values) or self._by_autograd(path)
        curvatures, axes = np.linalg.eigh(hessians * units)
        hessians = (axes * abs(curvatures)[:, None]) @ axes.mT / units
        return Quadratic(values.sum(), gradients, hessians)

    def _from_trace(self, path: Array, values: Array) -> tuple[Array, Array] | None:
        if self._traced is None:
            return None
        found, gradients, hessians = (
            part.full().T for part in self._traced(path.T, self._times[None])
        )
        if not abs(found[:, 0] - values).max() <= 1e-9 * abs(values).max():
            return None
        return gradients, hessians.reshape(*path.shape, -1)

    def _by_autograd(self, path: Array) -> tuple[Array, Array]:
        # One copy of the path for each row of the Hessians gives them all in one backward pass.
        rows = torch.tensor(path).repeat(path.shape[1], 1, 1).requires_grad_()
        with torch.enable_grad():
            # With these zeros, even a cost that is flat or linear has both derivatives.
            values = self._of(rows) + 0 * rows.square().sum(-1)
            (first,) = torch.autograd.grad(values.sum(), rows, create_graph=True)
            (second,) = torch.autograd.grad(first.diagonal(0, 0, 2).sum(), rows)
        # A kink, such as a norm's at zero, has no slope to follow.
        gradients, hessians = (
            part.nan_to_num(0, 0, 0).numpy(force=True)
            for part in (first[0], second.transpose(0, 1))
        )
        return gradients, hessians

    def _of(self, rows: torch.Tensor) -> torch.Tensor:
        return cost_at(self._cost, rows[..., : self._n], rows[..., self._size :], self._times)


def traced_stage(cost: Cost, predictor: Predictor) -> Any:
    """A CasADi function from a row (w,) and its time to the cost, its gradient and its Hessian."""
    import casadi  # only a user's own cost needs it

    from mbrl.symbolic import functions as fn

    n, size, near = (
        predictor.spec.n_states,
        predictor.size,
        predictor.origin + 0.1 * predictor.scale,
    )
    value = fn.traced(
        "cost",
        lambda row, time: cost_at(cost, row[None, None, :n], row[None, None, size:], time),
        near,
        np.ones(1),
    )

    def body(row: casadi.MX, time: casadi.MX) -> list[casadi.MX]:
        hessian, gradient = casadi.hessian(found := value(row, time), row)
        finite = (casadi.if_else(casadi.fabs(x) < 1e30, x, 0) for x in (gradient, hessian))
        return [found, *finite]  # a kink has no slope to follow

    return fn.function("stage", body, len(near), 1).expand("stage", fn.CALLED)
