"""What an imagined step costs, and whether it ends the episode, as the real steps suggest."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from mbrl.core.errors import Array
from mbrl.values.iteration import Steps

MOST_ROWS = 2000  # in a regression
MOST_PRODUCTS = 12  # of more inputs than this, a quadratic has only their squares
NEWTON_STEPS, SPARSITY = 20, 0.02


class Quadratic:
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


class Endings:
    """The states that end an episode: those past a face of the survivors' box, or past a quadric.

    A face counts if ends lie beyond it. The quadric is a sparse logistic regression of the others.
    """

    def __init__(self, steps: Steps, rng: np.random.Generator) -> None:
        ends, alive = steps.following[steps.terminal], steps.states
        self._box = np.array([[-np.inf], [np.inf]]).repeat(alive.shape[1], 1)
        edges = np.array([alive.min(0), alive.max(0)])
        beyond = np.stack([ends < edges[0], ends > edges[1]], axis=1)
        while beyond.any():
            side, column = np.unravel_index(beyond.sum(0).argmax(), edges.shape)
            self._box[side, column], rest = edges[side, column], ~beyond[:, side, column]
            ends, beyond = ends[rest], beyond[rest]
        self._terms, self._weights = Quadratic(alive), None
        if len(ends):
            near = np.flatnonzero(steps.terminal)[:, None] - np.arange(3)
            some = np.append(near.clip(0), rng.integers(len(alive), size=MOST_ROWS))
            self._weights = _logistic(self._terms(ends), self._terms(alive[some]))

    def __call__(self, states: Array) -> np.ndarray:
        outside = ((states < self._box[0]) | (states > self._box[1])).any(1)
        return (
            outside
            if self._weights is None
            else outside | (self._terms(states) @ self._weights > 0)
        )


class Costs:
    """A quadratic in the state, the action and the next state, plus its miss at the nearest step.

    The one follows a smooth cost between the real steps, and the other a sparse one.
    """

    def __init__(self, parts: Sequence[Array], costs: Array, rng: np.random.Generator) -> None:
        """`parts` are the real steps' states (n, d), actions (n, m) and next states (n, d)."""
        self._range = costs.min(), costs.max()
        if np.ptp(costs):
            self._terms = Quadratic(np.hstack(parts[:2])), Quadratic(parts[2])
            some, terms = rng.permutation(len(costs))[:MOST_ROWS], self._expand(parts)
            gram = terms[some].T @ terms[some] + 1e-3 * np.eye(terms.shape[1])
            self._weights = np.linalg.solve(gram, terms[some].T @ costs[some])
            self._misses = costs - terms @ self._weights
            self._tree = KDTree(self._terms[0].standardised(np.hstack(parts[:2])))

    def __call__(self, parts: Sequence[Array]) -> Array:
        if not np.ptp(self._range):
            return np.full(len(parts[0]), self._range[0])
        nearest = self._tree.query(self._terms[0].standardised(np.hstack(parts[:2])), eps=1)[1]
        return (self._expand(parts) @ self._weights + self._misses[nearest]).clip(*self._range)

    def _expand(self, parts: Sequence[Array]) -> Array:
        return np.hstack([self._terms[0](np.hstack(parts[:2])), self._terms[1](parts[2])])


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
