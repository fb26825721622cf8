"""Nested grids over a box of states, and the compiled loops of a table on them.

A state is a blend of the d + 1 cell centres round it on each grid: the corners of its simplex in
Kuhn's triangulation (Davies, NeurIPS 1996). Unlike the 2ᵈ corners of a cube, those stay few.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.core.storage import Saveable

MARGIN = 0.04  # of the states' range, so that the box needn't grow at every small record
LEVELS, RADIX = 16, 1_000_003  # a key is a cell's level and places in these bases, modulo 2⁶⁴


@dataclass
class Grids(Saveable, kind="Grids"):
    """One cell for everything, and then a grid with each of `sides` cells a side.

    Attributes:
        categories: (d,) the number of values 0, 1, ... of a discrete state, and else 0. Each value
            has a cell of its own on every grid.
        box: (2, d) the lowest and highest states. Any beyond count as on its faces.
    """

    categories: np.ndarray
    sides: list[int]
    box: Array

    @property
    def counts(self) -> np.ndarray:
        """(L, d): the cells along each state, at each level."""
        sides = np.array(self.sides[-1:] if self.categories.all() else self.sides)[:, None]
        grids = np.where(self.categories, self.categories, sides)
        return np.vstack([np.ones_like(self.categories), grids])

    def covering(self, states: Array) -> Self:
        """Itself, or a copy whose box has grown to hold `states` (n, d)."""
        low, high = np.fmin(states.min(0), self.box[0]), np.fmax(states.max(0), self.box[1])
        room = MARGIN * (high - low)
        box = np.array([low - room * (low != self.box[0]), high + room * (high != self.box[1])])
        box = np.where(self.categories, [0 * room - 0.5, self.categories - 0.5], box)
        return self if (box == self.box).all() else replace(self, box=box)

    def unit(self, states: Array) -> Array:
        """`states` (..., d), from 0 to 1 across the box."""
        span = self.box[1] - self.box[0]
        return (states - self.box[0]) / np.where(span > 0, span, np.inf)

    def locate(self, states: Array) -> tuple[np.ndarray, np.ndarray]:
        """The keys (L, n, d + 1) of the cells that blend into each state, and their shares."""
        keys, shares = _locate(np.ascontiguousarray(self.unit(states)), self.counts)
        return keys, shares

    def extents(self, keys: np.ndarray) -> tuple[np.ndarray, Array]:
        """The levels (k,) and the opposite corners (k, 2, d) of some cells, in up to 2 states."""
        rest, levels = np.divmod(keys, LEVELS)
        places = rest[:, None] // RADIX ** np.arange(len(self.categories)) % RADIX
        corners = (places[:, None] + np.arange(2)[:, None]) / self.counts[levels, None]
        return levels, self.box[0] + corners * (self.box[1] - self.box[0])


@compiled
def _locate(unit: Array, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n, d = unit.shape
    keys = np.empty((len(counts), n, d + 1), np.int64)
    shares = np.empty((len(counts), n, d + 1), np.float32)
    fractions, strides = np.zeros(d + 1), np.zeros(d + 1, np.int64)
    for level in range(len(counts)):
        for i in range(n):
            key, stride = level, LEVELS
            for j in range(d):
                count = counts[level, j]
                place = min(max(unit[i, j] * count - 0.5, 0.0), count - 1.0)
                cell = int(place + 1e-9)
                key += cell * stride
                k = j  # an insertion sort: the simplex's edges go by falling fractions
                while k and fractions[k - 1] < place - cell:
                    fractions[k], strides[k] = fractions[k - 1], strides[k - 1]
                    k -= 1
                fractions[k], strides[k] = place - cell, stride
                stride *= RADIX
            above = 1.0
            for k in range(d + 1):
                keys[level, i, k], shares[level, i, k] = key, above - fractions[k]
                above = fractions[k]
                key += strides[k] * (above > 1e-9)
    return keys, shares


@compiled
def blend(table: Array, rows: np.ndarray, shares: np.ndarray) -> Array:
    """(n, A): the sum over levels of `table` (C, A), at `rows` (L, n, V). Row −1 is absent."""
    total = np.zeros((rows.shape[1], table.shape[1]))
    for level in range(len(rows)):
        for i in range(rows.shape[1]):
            for v in range(rows.shape[2]):
                row = rows[level, i, v]
                if row >= 0:
                    for action in range(table.shape[1]):
                        total[i, action] += shares[level, i, v] * table[row, action]
    return total


@compiled
def gather(
    into: Array, rows: np.ndarray, shares: np.ndarray, columns: np.ndarray, values: Array
) -> None:
    """Add `values` (n,) to their `columns` (n,) of `into` (C, A), shared among `rows` (n, V)."""
    for i in range(len(rows)):
        for v in range(rows.shape[1]):
            row = rows[i, v]
            if row >= 0:
                into[row, columns[i]] += shares[i, v] * values[i]


@compiled
def deduct(
    table: Array, rows: np.ndarray, shares: np.ndarray, columns: np.ndarray, values: Array
) -> None:
    """The transpose of `gather`: take from `values` the blend of their `columns` of `table`."""
    for i in range(len(rows)):
        total = 0.0
        for v in range(rows.shape[1]):
            row = rows[i, v]
            if row >= 0:
                total += shares[i, v] * table[row, columns[i]]
        values[i] -= total
