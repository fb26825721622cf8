"""Equilibria of a model: the points (x, u) at which f(x, u) − x, the *drift*, is zero."""

from collections.abc import Callable

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.memory import Memory

RIDGE = (1e-4, 1e-8)  # against moving a state or an action that hardly lessens the drift

Linearised = Callable[[Array, Array], tuple[Array, Array]]


class Equilibria:
    """For points (k, n + m), each a state and an action that the plant has stood in."""

    def __init__(self, memory: Memory) -> None:
        self._spec, self._size, self._hidden = memory.spec, memory.size, memory.hidden
        n = memory.spec.n_states
        basis = np.eye(n + memory.spec.n_actions)
        self.to_rows = np.hstack([memory.at_rest(basis[:, :n], basis[:, n:]), basis[:, n:]])

    def drift(self, linearise: Linearised, points: Array) -> tuple[Array, Array]:
        """Each state's change (k, n) in one step, and its Jacobian (k, n, n + m).

        The changes of any hidden velocities follow those.
        """
        n, rows = self._spec.n_states + self._hidden, points @ self.to_rows
        after, jacobians = linearise(rows[:, : self._size], rows[:, self._size :])
        slopes = jacobians[:, :n] @ self.to_rows.T - self.to_rows.T[:n]
        return after[:, :n] - rows[:, :n], slopes

    def nearest(
        self,
        linearise: Linearised,
        wanted: Array,
        free: np.ndarray,
        scale: Array,
        start: Array,
        iterations: int,
    ) -> Array:
        """The points of least drift that differ from `wanted` only where `free` (n + m,).

        Gauss-Newton from `start`, in units of `scale` (n + m,). Each state's drift is divided by
        the length of its gradient, so that slow states count too.
        """
        spec, n, points = self._spec, self._spec.n_states, np.where(free, start, wanted)
        ridge, counts = np.where(np.arange(len(free)) < n, *RIDGE)[free], np.ones(n + self._hidden)
        for p, v in map(spec.index, spec.velocities.items()):
            counts[p] = free[v]  # a given velocity settles how its position moves
        for _ in range(iterations):
            drift, slopes = self.drift(linearise, points)
            slopes = slopes * scale
            gain = counts / np.linalg.norm(slopes, axis=-1).clip(
                1e-9 * np.resize(scale[:n], len(counts))
            )
            slopes = slopes[..., free] * gain[..., None]
            gradient = ((drift * gain)[..., None] * slopes).sum(1)
            gradient += ridge * ((points - wanted) / scale)[:, free]
            move = np.linalg.solve(slopes.mT @ slopes + np.diag(ridge), gradient[..., None])
            points[:, free] -= np.nan_to_num(move[..., 0]).clip(-1, 1) * scale[free]
            points[:, :n] = spec.space.normalised(points[:, :n])
            points[:, n:] = spec.actuators.clip(points[:, n:])
        return points
