"""Limits on functions of the state, such as a tilt, as curved rows of a path's constraints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mbrl.core.errors import Array
from mbrl.system.outputs import Output


@dataclass(frozen=True)
class OutputRows:
    """A row for each of the l scalar `outputs` in each row of `mixing` (r, T), which weighs stages.

    It is a `Curved` on flat paths (T w,).
    """

    outputs: Sequence[Output]
    mixing: Array

    def along(self, paths: Array) -> Array:
        """The outputs (..., l) at rows (..., w)."""
        return np.concatenate([paths[..., :0], *(o.function(paths) for o in self.outputs)], -1)

    def jacobians(self, path: Array) -> Array:
        """(T, l, w)."""
        return np.hstack([o.slopes(o.around(path), path.shape[1]) for o in self.outputs])

    def values(self, x: Array) -> Array:
        paths = x.reshape(*x.shape[:-1], self.mixing.shape[1], -1)
        return (self.mixing @ self.along(paths)).reshape(*x.shape[:-1], -1)

    def slopes(self, x: Array) -> csr_array:
        jacobians = self.jacobians(x.reshape(self.mixing.shape[1], -1))
        rows = self.mixing[:, None, :, None] * jacobians.swapaxes(0, 1)
        return csr_array(rows.reshape(-1, len(x)))
