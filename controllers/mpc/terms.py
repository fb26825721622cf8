"""Costs along a path, with the slopes that a solver needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
import torch

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.optim.sqp import Quadratic
from mbrl.system.costs import Cost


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
    step never overshoots on the cost's account, even where that curves downwards.
    """

    predictor: Predictor
    targets: Array
    weights: Array
    saturating: bool = False
    least: ClassVar[float] = 0.0

    @cached_property
    def typical(self) -> float:
        # Generous action limits say nothing of a usual action, so states count where they can.
        parts = np.hsplit(self.weights * self.predictor.scale**2, [self.predictor.size])
        distance = float(parts[0].sum(-1).max() or parts[1].sum(-1).max())
        return min(distance, 1.0) if self.saturating else distance

    def values(self, paths: Array) -> Array:
        return self._of(self.predictor.space.aligned(paths, self.targets) - self.targets)

    def _of(self, errors: Array) -> Array:
        distances = (self.predictor.space.chord(errors) ** 2 * self.weights).sum(-1)
        return -np.expm1(-distances / 2) if self.saturating else distances

    def expand(self, path: Array) -> Quadratic:
        space = self.predictor.space
        errors = space.difference(path, space.aligned(self.targets, path))
        values = self._of(errors)
        slopes = (1 - values[:, None]) if self.saturating else 2.0
        sinc = np.divide(np.sin(errors), errors, out=np.ones_like(errors), where=errors != 0)
        curvature = slopes * self.weights * space.select(sinc, 1)
        hessians = curvature[..., None] * np.eye(space.size)
        return Quadratic(values.sum(), curvature * errors, hessians)


class TorchTerms:
    """Any torch cost, by autograd. Where it curves downwards, the Hessian's sign is turned."""

    least = -np.inf

    def __init__(self, predictor: Predictor, cost: Cost) -> None:
        self._cost, self._scale = cost, predictor.scale
        self._n, self._size = predictor.spec.n_states, predictor.size
        noise = np.random.default_rng(0).uniform(-1, 1, (1, 256, len(self._scale)))
        values = abs(self.values(predictor.origin + predictor.scale * noise))
        self.typical = float(np.quantile(np.nan_to_num(values, posinf=0), 0.9))

    def values(self, paths: Array) -> Array:
        with torch.inference_mode():
            rows = torch.tensor(paths.reshape(-1, *paths.shape[-2:]))
            return self._of(rows).double().numpy().reshape(paths.shape[:-1])

    def expand(self, path: Array) -> Quadratic:
        # One copy of the path for each row of the Hessians gives them all in one backward pass.
        rows = torch.tensor(path).repeat(path.shape[1], 1, 1).requires_grad_()
        with torch.enable_grad():
            # With these zeros, even a cost that is flat or linear has both derivatives.
            values = self._of(rows) + 0 * rows.square().sum(-1)
            (first,) = torch.autograd.grad(values.sum(), rows, create_graph=True)
            (second,) = torch.autograd.grad(first.diagonal(0, 0, 2).sum(), rows)
        units = np.outer(self._scale, self._scale)
        # A kink, such as a norm's at zero, has no slope to follow.
        gradients, hessians = (
            part.nan_to_num(0, 0, 0).numpy(force=True)
            for part in (first[0], second.transpose(0, 1))
        )
        curvatures, axes = np.linalg.eigh(hessians * units)
        hessians = (axes * abs(curvatures)[:, None]) @ axes.mT / units
        return Quadratic(values[0].sum().item(), gradients, hessians)

    def _of(self, rows: torch.Tensor) -> torch.Tensor:
        return self._cost(rows[..., : self._n], rows[..., self._size :])
