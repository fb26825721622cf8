"""Fitted Q-iteration for a Q-function that is linear in weights θ ≥ 0: Q(s, u) = φ(s, u)ᵀθ + b.

Here φₖ(s, u) = [u, 1]ᵀ Gₖ(s) [u, 1]. Each iteration freezes the targets c + γ minᵤ Q(s′, u), and
fits Q to them by bounded least squares.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import uniform_filter1d

from mbrl.core.errors import Array
from mbrl.optim.least_squares import BoundedLeastSquares, Squares
from mbrl.values.iteration import Steps, fitted_iteration

Greedy = Callable[[Array], Array]
"""From Q as matrices G (n, m + 1, m + 1) to the efforts (n, m) that the servo would choose."""

NEIGHBOURS = 7  # the steps over which the bias b counts as constant


@dataclass(frozen=True)
class Transitions:
    """n steps in order of time. Step i goes from frame `starts[i]` to the one after it.

    Attributes:
        grams: (frames, weights, m + 1, m + 1).
    """

    grams: np.ndarray
    starts: np.ndarray
    efforts: Array
    costs: Array

    def taken(self) -> Array:
        """φ(s, u), (n, weights)."""
        efforts = np.zeros((len(self.grams), self.efforts.shape[1]))
        efforts[self.starts] = self.efforts
        return self._features(efforts)[self.starts]

    def best(self, theta: Array, greedy: Greedy) -> Array:
        """φ(s, π(s)) at each frame, (frames, weights)."""
        summed = np.einsum("k,nkij->nij", theta.astype(self.grams.dtype), self.grams)
        return self._features(greedy(summed.astype(float)))

    def steps(self, costs: Array) -> Steps:
        """With frames' numbers as states. Only the clock ends an episode."""
        never = np.zeros(len(costs), bool)
        return Steps(self.starts, self.efforts, costs, self.starts + 1, never, never)

    def _features(self, efforts: Array) -> Array:
        v = np.c_[efforts, np.ones(len(efforts))].astype(self.grams.dtype)
        return np.einsum("nkij,nij->nk", self.grams, v[:, :, None] * v[:, None]).astype(float)


def local_fqi(
    data: Transitions, greedy: Greedy, shrinkage: float, discount: float = 0.3, iterations: int = 3
) -> Array:
    """Weights (k,) with mean 1, which explain how the cost changes from step to step.

    Most of a feature error comes from a changed look or background, which no action mends. A fit
    to the cost's level favours the channels that suffer most from it, since both grow as an
    episode goes on. So b may drift here: only departures from the local mean are fitted. Those
    come from the exploration's noise. `shrinkage` pulls θ towards equal weights.
    """
    costs = data.costs - data.costs.min()
    if not costs.any():
        return np.ones(data.grams.shape[1])
    q = fitted_iteration(
        _LocalQ(data, greedy, costs, shrinkage), data.steps(costs), discount, iterations
    )
    return np.ones_like(q.theta) if q.unrelated else q.theta / q.theta.mean()


class _LocalQ:
    """A `ValueFunction` that is fitted to departures from the local mean."""

    def __init__(self, data: Transitions, greedy: Greedy, costs: Array, shrinkage: float) -> None:
        self.data, self.greedy, self.unrelated = data, greedy, False
        # Weighted least squares, relative to the cost nearby, so that failures don't dominate.
        self.weight = 1 / (uniform_filter1d(costs, NEIGHBOURS) + np.median(costs[costs > 0]))
        self.features, self.theta = self._high_pass(data.taken()), np.zeros(data.grams.shape[1])
        self.ridge = shrinkage * np.mean(self.features**2)

    def values(self, states: np.ndarray) -> Array:
        if not self.theta.any():
            return np.zeros(len(states))
        return self.data.best(self.theta, self.greedy)[states] @ self.theta

    def fitted(self, steps: Steps, targets: Array) -> Self:
        equal = np.ones_like(self.theta)
        plain, targets = self.features @ equal, self._high_pass(targets)
        self.unrelated |= not plain @ targets > 0  # these costs have nothing to do with the image
        if not self.unrelated:
            prior = equal * (plain @ targets) / (plain @ plain)
            self.theta = _fit(self.features, targets, self.ridge, prior)
        return self

    def _high_pass(self, x: Array) -> Array:
        return (self.weight * (x - uniform_filter1d(x, NEIGHBOURS, axis=0)).T).T


def published_fqi(
    data: Transitions,
    greedy: Greedy,
    theta: Array,
    ridge: float = 0.1,
    discount: float = 0.9,
    iterations: int = 10,
) -> Array:
    """Weights (k,), improved from `theta` as by Lee, Levine and Abbeel (ICLR 2017).

    The scale of θ doesn't change the policy. So each iteration first fits that scale and b on
    both sides of the Bellman equation, and then all of θ with the right side frozen.
    """
    q = _PublishedQ(data, greedy, data.taken(), theta, ridge, discount)
    return fitted_iteration(q, data.steps(data.costs), discount, iterations).theta


@dataclass(frozen=True)
class _PublishedQ:
    """A `ValueFunction` whose scale and bias are those that best meet the Bellman equation."""

    data: Transitions
    greedy: Greedy
    features: Array
    theta: Array
    ridge: float
    discount: float

    def values(self, states: np.ndarray) -> Array:
        theta, costs, best = self.theta, self.data.costs, self.data.best(self.theta, self.greedy)
        gap = (self.features - self.discount * best[self.data.starts + 1]) @ theta
        ridge = float(self.ridge * theta @ theta)
        scale = _fit((gap - gap.mean())[:, None], costs, ridge, np.zeros(1))
        return scale * best[states] @ theta + np.mean(costs - scale * gap) / (1 - self.discount)

    def fitted(self, steps: Steps, targets: Array) -> Self:
        centred = self.features - self.features.mean(axis=0)  # b is free
        theta = _fit(centred, targets, self.ridge, 0 * self.theta)
        return replace(self, theta=theta) if theta.any() else self


def _fit(features: Array, targets: Array, ridge: float, prior: Array) -> Array:
    """The θ ≥ 0 that minimises mean (features θ − targets)² + ridge ‖θ − prior‖²."""
    root = cholesky(features.T @ features / len(targets) + ridge * np.eye(len(prior)))
    right = features.T @ targets / len(targets) + ridge * prior
    objective = Squares(root, solve_triangular(root, right, trans="T"))
    if (free := solve_triangular(root, objective.target)).min() >= 0:  # far quicker, and common
        return free
    bounds = np.zeros_like(prior), np.full_like(prior, np.inf)
    return BoundedLeastSquares().minimize(objective, prior, bounds).x
