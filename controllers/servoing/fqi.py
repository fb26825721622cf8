"""Fitted Q-iteration for a Q-function that is linear in weights θ ≥ 0: Q(s, u) = φ(s, u)ᵀθ + b.

Here φₖ(s, u) = [u, 1]ᵀ Gₖ(s) [u, 1]. Each iteration freezes the targets c + γ minᵤ Q(s′, u), and
fits Q to them by bounded least squares.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import uniform_filter1d

from mbrl.core.errors import Array
from mbrl.optim.least_squares import BoundedLeastSquares, Squares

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

    def next_best(self, theta: Array, greedy: Greedy) -> Array:
        """φ(s′, π(s′)), (n, weights)."""
        summed = np.einsum("k,nkij->nij", theta.astype(self.grams.dtype), self.grams)
        return self._features(greedy(summed.astype(float)))[self.starts + 1]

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
    equal = np.ones(data.grams.shape[1])
    costs = data.costs - data.costs.min()
    if not costs.any():
        return equal
    # Weighted least squares, relative to the cost nearby, so that failures don't dominate.
    weight = 1 / (uniform_filter1d(costs, NEIGHBOURS) + np.median(costs[costs > 0]))

    def high_pass(x: Array) -> Array:
        return (weight * (x - uniform_filter1d(x, NEIGHBOURS, axis=0)).T).T

    features, theta = high_pass(data.taken()), 0 * equal
    plain, ridge = features @ equal, shrinkage * np.mean(features**2)
    for _ in range(iterations):
        future = data.next_best(theta, greedy) @ theta if theta.any() else 0.0
        targets = high_pass(costs + discount * future)
        if not plain @ targets > 0:  # these costs have nothing to do with the image
            return equal
        theta = _fit(features, targets, ridge, equal * (plain @ targets) / (plain @ plain))
    return theta / theta.mean()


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
    features, costs = data.taken(), data.costs
    for _ in range(iterations):
        following = data.next_best(theta, greedy)
        gap = (features - discount * following) @ theta
        scale = _fit((gap - gap.mean())[:, None], costs, float(ridge * theta @ theta), np.zeros(1))
        bias = np.mean(costs - scale * gap) / (1 - discount)
        targets = costs + discount * (scale * following @ theta + bias)
        fitted = _fit(features - features.mean(axis=0), targets, ridge, 0 * theta)  # b is free
        theta = fitted if fitted.any() else theta
    return theta


def _fit(features: Array, targets: Array, ridge: float, prior: Array) -> Array:
    """The θ ≥ 0 that minimises mean (features θ − targets)² + ridge ‖θ − prior‖²."""
    root = cholesky(features.T @ features / len(targets) + ridge * np.eye(len(prior)))
    right = features.T @ targets / len(targets) + ridge * prior
    objective = Squares(root, solve_triangular(root, right, trans="T"))
    if (free := solve_triangular(root, objective.target)).min() >= 0:  # far quicker, and common
        return free
    bounds = np.zeros_like(prior), np.full_like(prior, np.inf)
    return BoundedLeastSquares().minimize(objective, prior, bounds).x
