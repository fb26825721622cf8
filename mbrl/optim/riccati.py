"""The linear-quadratic problem along a path, solved by the Riccati recursion.

    minimise  Σₜ ½ zₜᵀ Hₜ zₜ + gₜᵀ zₜ   over zₜ = (sₜ, uₜ),   with s₀ = 0 and sₜ₊₁ = Jₜ zₜ + cₜ

There are T stages and T − 1 steps between them. With uₜ = Kₜ sₜ + kₜ + Rₜ vₜ the objective is its
minimum plus ½ |v|². Constraints can then be added in terms of v, and the feedback K keeps them
well conditioned on an unstable plant, however long the path.
Reference: Rossiter, Kouvaritakis and Rice, Automatica 1998.
"""

from functools import partial

import numpy as np

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array

SMALL = 1500  # multiplications
CEILING = 1e12  # on LQR's cost to go, which an unstable mode that no action reaches makes infinite


@partial(compiled, signature="void(f8[:, :], f8[:, :], f8[:, :])")  # one version for every layout
def _add_product(total: Array, left: Array, right: Array) -> None:
    """total += left @ right. For a small plant a loop beats BLAS."""
    if left.size * right.shape[1] > SMALL:
        product = np.dot(left.copy(), right.copy())
        for i in range(product.shape[0]):
            for j in range(product.shape[1]):
                total[i, j] += product[i, j]
        return
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            for j in range(right.shape[1]):
                total[i, j] += left[i, k] * right[k, j]


@compiled
def _sweep_back(steps: Array, stages: Array, laws: Array, ceiling: float) -> None:
    """Fill `laws`, and leave each cost to go in the top left of `stages` (T, 1 + w, 1 + w)."""
    width, kept = stages.shape[1], steps.shape[1]
    for t in range(len(stages) - 1, -1, -1):
        stage = stages[t]
        if t < len(steps):
            half = np.zeros((kept, width))
            _add_product(half, stages[t + 1, :kept, :kept], steps[t])
            largest = 0.0
            for i in range(1, kept):
                largest = max(largest, stages[t + 1, i, i])
            if largest > ceiling:
                for i in range(kept):
                    for j in range(width):
                        half[i, j] *= ceiling / largest
            _add_product(stage, steps[t].T, half)
        # Completing the square in each action leaves the cost to go in the top left corner.
        for a in range(width - 1, kept - 1, -1):
            for i in range(a):
                for j in range(i + 1):
                    stage[i, j] -= stage[a, i] * stage[a, j] / stage[a, a]
                    stage[j, i] = stage[i, j]
        for a in range(kept, width):
            for j in range(kept):
                laws[t, a - kept, j] = -stage[a, j] / stage[a, a]
            laws[t, a - kept, a] = 1 / np.sqrt(stage[a, a])
            for b in range(kept, a):
                for j in range(width):
                    laws[t, a - kept, j] -= stage[a, b] / stage[a, a] * laws[t, b - kept, j]


@compiled
def _sweep_forward(jacobians: Array, defects: Array, laws: Array, paths: Array) -> None:
    size, m = jacobians.shape[1], laws.shape[1]
    for t in range(len(paths)):
        _add_product(paths[t, size:], laws[t, :, 1 : 1 + size], paths[t, :size])
        for a in range(m):
            paths[t, size + a, 0] += laws[t, a, 0]
            for b in range(m if paths.shape[2] > 1 else 0):
                paths[t, size + a, 1 + t * m + b] += laws[t, a, 1 + size + b]
        if t < len(jacobians):
            _add_product(paths[t + 1, :size], jacobians[t], paths[t])
            for i in range(size):
                paths[t + 1, i, 0] += defects[t, i]


@compiled
def _sweep_slopes(jacobians: Array, laws: Array, totals: Array) -> None:
    size = jacobians.shape[1]
    for t in range(len(totals) - 1, -1, -1):
        if t < len(jacobians):
            _add_product(totals[t], totals[t + 1, :, :size], jacobians[t])
        _add_product(totals[t, :, :size], totals[t, :, size:], laws[t, :, 1 : 1 + size])


@compiled
def propagate(steps: Array, covariances: Array, offsets: Array) -> None:
    """The Lyapunov recursion Pₜ += Aₜ Pₜ₋₁ Aₜᵀ, and Eₜ += Aₜ Eₜ₋₁, in place.

    A is `steps` and P is `covariances`, both (T, size, size). E is `offsets` (T, size, k).
    """
    for t in range(1, len(steps)):
        half = np.zeros(steps.shape[1:])
        _add_product(half, steps[t], covariances[t - 1])
        _add_product(covariances[t], half, steps[t].T)
        _add_product(offsets[t], steps[t], offsets[t - 1])


def feedback(jacobians: Array, defects: Array, gradients: Array, hessians: Array) -> Array:
    """The laws (T, m, 1 + size + m), each of which is the matrix [k K R].

    J is `jacobians` (T − 1, size, size + m), c is `defects` (T − 1, size), g is `gradients`
    (T, size + m) and H is `hessians`. Where the problem has no minimum, the laws aren't finite.
    """
    (count, width), size = gradients.shape, jacobians.shape[1]
    # With a constant 1 before the state, one matrix holds both parts of a step or a cost.
    steps, stages = np.zeros((count - 1, 1 + size, 1 + width)), np.zeros((count, *[1 + width] * 2))
    steps[:, 0, 0], steps[:, 1:, 0], steps[:, 1:, 1:] = 1, defects, jacobians
    stages[:, 0, 1:], stages[:, 1:, 0], stages[:, 1:, 1:] = gradients, gradients, hessians
    laws = np.zeros((count, width - size, 1 + width))
    _sweep_back(steps, stages, laws, np.inf)
    return laws


def lqr(jacobians: Array, stage: Array, terminal: Array | None = None) -> tuple[Array, Array]:
    """The gains (T, m, size) along `jacobians` (T, size, size + m), and the first cost to go.

    Each step costs `stage` (size + m, size + m). The last state costs `terminal` (size, size), or
    else as much as the others.
    """
    count, size, width = jacobians.shape
    steps, stages = np.zeros((count, 1 + size, 1 + width)), np.zeros((count + 1, *[1 + width] * 2))
    steps[:, 1:, 1:], stages[:, 1:, 1:] = jacobians, stage
    if terminal is not None:
        stages[-1, 1 : 1 + size, 1 : 1 + size] = terminal
    laws = np.zeros((count + 1, width - size, 1 + width))
    _sweep_back(steps, stages, laws, CEILING)
    return laws[:-1, :, 1 : 1 + size], stages[0, 1 : 1 + size, 1 : 1 + size]


def minimiser(jacobians: Array, defects: Array, laws: Array) -> Array:
    """The zₜ (T, size + m) under `laws` with v = 0."""
    path = np.zeros((len(laws), laws.shape[2] - 1, 1))
    _sweep_forward(np.ascontiguousarray(jacobians), np.ascontiguousarray(defects), laws, path)
    return path[..., 0]


def responses(jacobians: Array, defects: Array, laws: Array) -> Array:
    """The matrices (T, size + m, 1 + T m) that turn (1, v) into each zₜ under `laws`."""
    count, m, width = laws.shape
    paths = np.zeros((count, width - 1, 1 + count * m))
    _sweep_forward(np.ascontiguousarray(jacobians), np.ascontiguousarray(defects), laws, paths)
    return paths


def costates(jacobians: Array, laws: Array, slopes: Array) -> Array:
    """How Σₜ slopesₜ · zₜ changes with each state (T, size), when later actions follow `laws`."""
    totals = slopes[:, None].copy()
    _sweep_slopes(np.ascontiguousarray(jacobians), laws, totals)
    return totals[:, 0, : jacobians.shape[1]]
