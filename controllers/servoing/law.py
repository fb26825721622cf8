"""The servo law: the effort u that minimises the weighted error predicted for the next frame.

    Q(u) = Σ w (e + J u)² + Σⱼ λⱼ uⱼ²

The sum is over levels, positions and channels. Q is held as a matrix G, with Q = [u, 1]ᵀ G [u, 1].
Reference: Lee, Levine and Abbeel, "Learning Visual Servoing with Deep Features and Fitted
Q-Iteration", ICLR 2017.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from controllers.servoing.weights import Weights
from mbrl.core.errors import Array
from mbrl.optim.least_squares import BoundedLeastSquares, Squares
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.dynamics.filters import FeatureDynamics
from mbrl.vision.dynamics.flow import FlowDynamics
from mbrl.vision.tracking.appearance import Detection, Tracker
from mbrl.vision.tracking.motion import MotionTracker


@dataclass(frozen=True)
class Law(ABC):
    """Gives the terms of Q, for a target that its `tracker` has found."""

    dynamics: CameraDynamics
    initial_penalty: ClassVar[float] = 0.03

    @abstractmethod
    def terms(self, seen: Detection, at: Tensor) -> Tensor:
        """J and then e (positions, m + 1, channels), at these positions of the pyramid."""

    def tracker(self, goal: Tensor, weights: Weights) -> Tracker:
        return Tracker(goal, weights.cells, weights.channels.sum(axis=0))

    def penalties(self, gram: Array, weights: Array) -> Array:
        """λ (..., m), relative to the size of J in the features' part of G (..., m + 1, m + 1)."""
        typical = self.dynamics.typical_effort**2
        effect = np.mean(gram.diagonal(0, -2, -1)[..., :-1] * typical, axis=-1, keepdims=True)
        return weights * effect / typical


@dataclass(frozen=True)
class FlowLaw(Law):
    """As `AlignedLaw`, but the maps move with the flow, so that J = −∇y L.

    e is taken where the target will be once the effort shows, if it goes on as it does.
    """

    dynamics: FlowDynamics
    initial_penalty: ClassVar[float] = 0.003

    def tracker(self, goal: Tensor, weights: Weights) -> MotionTracker:
        # The weights say which channels steer well. All of them help to recognise the target.
        return MotionTracker(goal, weights.cells, self.dynamics)

    def terms(self, seen: Detection, at: Tensor) -> Tensor:
        flow, halfway = self.dynamics.flow, torch.lerp(seen.aligned, seen.goal, 0.5)
        width = 2 * flow.middle[0] + 1
        cell = width / halfway.shape[1]
        places = self.dynamics.pyramid.places(width).reshape(-1, 2)[at.numpy()]
        moves = flow.interaction(places + cell * seen.shift[::-1] / 2) / cell
        shifts = (seen.shift + seen.velocity * self.dynamics.horizon)[::-1, None]
        moves = np.dstack([moves, np.broadcast_to(shifts, (len(places), 2, 1))])
        slopes = torch.stack(torch.gradient(halfway, dim=(1, 0)), dim=2).flatten(0, 1)[at]
        terms = -torch.tensor(moves).float().mT @ slopes
        terms[:, -1] += (seen.aligned - seen.goal).flatten(0, 1)[at]
        return terms


@dataclass(frozen=True)
class AlignedLaw(Law):
    """Compares the goal with the maps where the target is now, not where it should be.

    The shift between the two places enters e through the maps' slope, so e grows with it in
    proportion, where a plain difference would level off after a cell. J is taken halfway between
    the maps and the goal (Malis, ICRA 2004). The model's drift is left out: it is mostly a blur,
    which would move the point of rest off the goal.
    """

    dynamics: FeatureDynamics

    def terms(self, seen: Detection, at: Tensor) -> Tensor:
        stack = self.dynamics.pyramid.stack
        halfway = torch.lerp(seen.aligned, seen.goal, 0.5)
        down, across = torch.gradient(halfway, dim=(0, 1))
        terms = self.dynamics.regressor.linearize(stack(halfway), at)
        error = (seen.aligned - seen.goal).sub_(down, alpha=seen.shift[0])
        terms[:, -1] = stack(error.sub_(across, alpha=seen.shift[1]))[at]
        return terms


@dataclass(frozen=True)
class PublishedLaw(Law):
    """The paper's: e = y + d − y*, with J and the drift d at the present maps y."""

    dynamics: FeatureDynamics
    initial_penalty: ClassVar[float] = 1.0

    def terms(self, seen: Detection, at: Tensor) -> Tensor:
        stack = self.dynamics.pyramid.stack
        terms = self.dynamics.regressor.linearize(stack(seen.maps), at)
        terms[:, -1] += stack(seen.maps - seen.goal)[at]
        return terms

    def penalties(self, gram: Array, weights: Array) -> Array:
        return weights


def penalized(grams: Any, penalties: Array) -> Array:
    """G (..., m + 1, m + 1), from its features' part and λ (..., m)."""
    actions = penalties.shape[-1]
    padded = penalties @ np.eye(actions, actions + 1)
    return grams + padded[..., None] * np.eye(actions + 1)


def best_efforts(grams: Array, dynamics: CameraDynamics) -> Array:
    """The minimum (n, m) of each Q (n, m + 1, m + 1) inside the actions' limits."""
    low, high = dynamics.effort(dynamics.actuators.low), dynamics.effort(dynamics.actuators.high)
    efforts = free_efforts(grams)
    for i in np.flatnonzero(((efforts < low) | (efforts > high)).any(axis=1)):
        objective = Squares.from_gram(grams[i])
        efforts[i] = BoundedLeastSquares().minimize(objective, efforts[i], (low, high)).x
    return efforts


def free_efforts(grams: Array) -> Array:
    """The minimum (..., m) of each Q with no limits. An action without effect stays at rest."""
    curvature = grams[..., :-1, :-1]
    curvature = curvature + (1e-12 * curvature + 1e-100) * np.eye(curvature.shape[-1])
    return -np.linalg.solve(curvature, grams[..., :-1, -1:])[..., 0].astype(float)
