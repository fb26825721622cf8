"""What a step costs and whether it terminates, for steps that a model imagines near real ones.

A value function needs the rewards themselves, however flat, and quickly after every trial. A
search needs a slope, and so takes `learn_cost`.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from mbrl.core.errors import Array
from mbrl.learner.rewards.endings import crossed_faces

MOST_ROWS = 2000  # in a regression
MOST_PRODUCTS = 12  # of more inputs than this, a quadratic has only their squares
NEWTON_STEPS, SPARSITY = 20, 0.02


class Terminations:
    """The terminal states: those past a face of the survivors' box, or past a quadric.

    The quadric is a sparse logistic regression of the terminal states that no face explains.
    """

    def __init__(
        self, states: Array, following: Array, terminal: np.ndarray, rng: np.random.Generator
    ) -> None:
        """From real steps in order: their first and last states (n, d), and `terminal` (n,)."""
        ends, edges = following[terminal], np.array([states.min(0), states.max(0)])
        self._box = np.array([[-np.inf], [np.inf]]).repeat(states.shape[1], 1)
        for face, _ in crossed_faces(edges, ends, lambda beyond: (beyond > 0).sum(0)):
            self._box[face] = edges[face]
        self._terms, self._weights = _QuadraticFeatures(states), None
        if len(ends := ends[~self(ends)]):
            near = np.flatnonzero(terminal)[:, None] - np.arange(3)
            some = np.append(near.clip(0), rng.integers(len(states), size=MOST_ROWS))
            self._weights = _logistic(self._terms(ends), self._terms(states[some]))

    def __call__(self, states: Array) -> np.ndarray:
        """(n,): whether each of `states` (n, d) is terminal."""
        outside = ((states < self._box[0]) | (states > self._box[1])).any(1)
        if self._weights is None:
            return outside
        return outside | (self._terms(states) @ self._weights > 0)


class StepCosts:
    """A quadratic regression, plus its residual at the nearest real step.

    The one follows a smooth cost between the real steps, and the other a sparse one.
    """

    def __init__(
        self, inputs: Array, following: Array, costs: Array, rng: np.random.Generator
    ) -> None:
        """From real steps: states beside actions (n, d + m), next states (n, d), costs (n,)."""
        self._range = costs.min(), costs.max()
        if np.ptp(costs):
            self._terms = _QuadraticFeatures(inputs), _QuadraticFeatures(following)
            some, terms = rng.permutation(len(costs))[:MOST_ROWS], self._expand(inputs, following)
            gram = terms[some].T @ terms[some] + 1e-3 * np.eye(terms.shape[1])
            self._weights = np.linalg.solve(gram, terms[some].T @ costs[some])
            self._residuals = costs - terms @ self._weights
            self._tree = KDTree(self._terms[0].standardised(inputs))

    def __call__(self, inputs: Array, following: Array) -> Array:
        if not np.ptp(self._range):
            return np.full(len(inputs), self._range[0])
        nearest = self._tree.query(self._terms[0].standardised(inputs), eps=1)[1]
        smooth = self._expand(inputs, following) @ self._weights
        return (smooth + self._residuals[nearest]).clip(*self._range)

    def _expand(self, inputs: Array, following: Array) -> Array:
        return np.hstack([self._terms[0](inputs), self._terms[1](following)])


class _QuadraticFeatures:
    """The terms up to the second degree of inputs like `rows` (n, d), standardised."""

    def __init__(self, rows: Array) -> None:
        self._mean, sd = rows.mean(0), rows.std(0)
        self._gain = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 1e-9 * abs(self._mean))
        first, second = np.triu_indices(rows.shape[1] + 1)
        kept = (rows.shape[1] <= MOST_PRODUCTS) | (first == 0) | (first == second)
        self._pairs = first[kept], second[kept]

    def standardised(self, rows: Array) -> Array:
        return (rows - self._mean) * self._gain

    def __call__(self, rows: Array) -> Array:
        z = np.c_[np.ones(len(rows)), self.standardised(rows)]
        return z[:, self._pairs[0]] * z[:, self._pairs[1]]


def _logistic(yes: Array, no: Array) -> Array:
    """An L1-penalised logistic regression's weights, by iteratively reweighted least squares."""
    terms, labels = np.vstack([yes, no]), np.arange(len(yes) + len(no)) < len(yes)
    weights, penalty = np.zeros(terms.shape[1]), np.ones(terms.shape[1])
    for _ in range(NEWTON_STEPS):
        chances = expit(terms @ weights)
        curvature = (terms.T * (chances * (1 - chances) + 1e-6)) @ terms + np.diag(penalty)
        weights -= np.linalg.solve(curvature, terms.T @ (chances - labels) + penalty * weights)
        penalty = SPARSITY / (abs(weights) + 0.1)
    return weights
