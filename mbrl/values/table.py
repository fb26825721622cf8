"""A Q-table that starts coarse, and has fine entries only where they are used.

    Q(s, u) = Σ over the levels of the blend of w[cell, u] round s

Each level holds corrections to the coarser ones. So a new entry starts at 0, and where one is
dropped the coarser levels answer.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.values.grid import LEVELS, Grids, blend, deduct, gather
from mbrl.values.q import Batch

TRACE = 0.8
RIDGE, EXACT = 0.5, 1e-9  # [steps] that pull a correction to 0; the same if all states are discrete
LEAST_VISITS = 0.2  # [steps] for which a cell is worth keeping
HANDOVER = 3  # sweeps in which new cells take over the values of the old


@dataclass
class QTable(Saveable, kind="QTable"):
    """A `QFunction` of at most `max_entries` entries, one for each action in each of C cells.

    Attributes:
        finest: the most cells a side that refining leads to.
        keys: (C,) name the cells, the coarsest first.
        weights, visits: (C, A) the corrections, and the real steps that they have seen.
        optimism: what is taken off the value of an action never tried nearby. It fades as
            1 / (1 + visits), and makes the greedy policy one that explores.
    """

    grids: Grids
    finest: int
    max_entries: int
    keys: np.ndarray
    weights: Array
    visits: Array
    optimism: float = 0.0

    @classmethod
    def empty(
        cls, categories: np.ndarray, actions: int, coarsest: int, finest: int, max_entries: int
    ) -> Self:
        """`categories` (d,) are as in `Grids`. The first fit finds the box."""
        grids = Grids(categories, [coarsest], np.full((2, len(categories)), np.nan))
        return cls(grids, finest, max_entries, np.zeros(0, np.int64), *np.zeros((2, 0, actions)))

    @property
    def entries(self) -> int:
        return self.weights.size

    def action_values(self, states: Array) -> Array:
        if not self.entries:
            return np.zeros((len(states), self.weights.shape[1]))
        rows, shares = self._locate(states)
        return blend(self.weights, rows, shares) - self._bonus(rows, shares)

    def refined(self, times: int, parents: np.ndarray) -> Self:
        """Each time adds a grid with cells of half the size, until they are the finest."""
        doublings = range(min(times + 1, LEVELS - 1))
        sides = sorted({min(self.grids.sides[0] << k, self.finest) for k in doublings})
        kept = slice(self.max_entries // len(parents))
        weights, visits = (part[kept].take(parents, 1) for part in (self.weights, self.visits))
        grids = replace(self.grids, sides=sides)
        return replace(self, grids=grids, keys=self.keys[kept], weights=weights, visits=visits)

    def fitted(self, batch: Batch, iterations: int, rng: np.random.Generator) -> Self:
        """It first moves its cells to where the batch's relevant steps are."""
        steps, fit = batch.steps, _Regression(self, batch)
        table, ahead = fit.table, fit.table._locate(steps.following)
        if (
            self.entries
            and not np.isin(self.keys, table.keys).all()
            or table.grids is not self.grids
        ):
            before = blend(self.weights, *self._locate(steps.states)) if self.entries else None
            for _ in range(HANDOVER * (before is not None)):
                fit.sweep(before[np.arange(len(steps)), steps.actions])
        bonus = table._bonus(*ahead)
        # A bonus counts as a part of the cost of its step, except in that step's own target.
        own = np.broadcast_to(
            table._bonus(fit.rows, fit.shares), (len(steps), table.weights.shape[1])
        )
        own = own[np.arange(len(steps)), steps.actions]
        batch = replace(batch, steps=replace(steps, costs=steps.costs - own))
        for iteration in range(iterations):
            report("Fitting the Q-table", iteration / iterations)
            following = blend(table.weights, *ahead) - bonus
            fit.sweep(batch.targets(batch.steps, following, TRACE) + own)
        return table

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)

    def _rows(self, keys: np.ndarray) -> np.ndarray:
        """The rows of these cells, and −1 for those that it doesn't hold."""
        return self._index.get_indexer(keys.ravel()).astype(np.int32).reshape(keys.shape)

    def _locate(self, states: Array) -> tuple[np.ndarray, np.ndarray]:
        keys, shares = self.grids.locate(states)
        return self._rows(keys), shares

    def _bonus(self, rows: np.ndarray, shares: np.ndarray) -> Array | float:
        if not self.optimism:
            return 0.0
        near = [blend(self.visits, rows[[i]], shares[[i]]) for i in range(1, len(rows))]
        return self.optimism * np.mean(1 / (1 + np.array(near)), axis=0)


class _Regression:
    """Ridge regression by backfitting, of a new `table` with the cells that a batch needs most."""

    def __init__(self, former: QTable, batch: Batch) -> None:
        steps, width = batch.steps, former.weights.shape[1]
        grids = former.grids.covering(np.vstack([steps.states, steps.following]))
        found, self.shares = grids.locate(steps.states)
        numbers, keys = pd.factorize(found.ravel())
        passed = np.bincount(numbers, self.shares.ravel())
        use = np.bincount(numbers, (self.shares * batch.relevance[:, None]).ravel())
        best = np.argsort(-use * (passed >= LEAST_VISITS), kind="stable")
        best = best[: min(former.max_entries // width, np.count_nonzero(passed >= LEAST_VISITS))]
        keys = keys[best[np.argsort(keys[best] % LEVELS, kind="stable")]]

        weights, self._mass, visits = np.zeros((3, len(keys), width))
        if grids is former.grids:
            old = former._rows(keys)
            weights[old >= 0] = former.weights[old[old >= 0]]
        self.table = replace(former, grids=grids, keys=keys, weights=weights, visits=visits)
        self.rows, self._actions = self.table._rows(found), steps.actions
        real = 1.0 * (np.arange(len(steps)) < batch.real)
        for level in zip(self.rows, self.shares, strict=True):
            gather(self._mass, *level, self._actions, np.ones(len(steps)))
            gather(visits, *level, self._actions, real)
        self._ends = np.searchsorted(keys % LEVELS, np.arange(len(found) + 1))
        self._ridge = EXACT if grids.categories.all() else RIDGE

    def sweep(self, targets: Array) -> None:
        """One pass from coarse to fine for what the actions have in common, and one for the rest.

        Otherwise the places in a cell at which each action was tried would pass for its worth.
        """
        weights, errors = self.table.weights, targets.copy()
        levels = list(zip(self.rows, self.shares, strict=True))
        for level in levels:
            deduct(weights, *level, self._actions, errors)
        for shared in True, False:
            columns = 0 * self._actions if shared else self._actions
            change = np.zeros((len(weights), 1) if shared else weights.shape)
            for level, start, end in zip(levels, self._ends, self._ends[1:], strict=False):
                own, mass, step = weights[start:end], self._mass[start:end], change[start:end]
                mean = own @ np.full((own.shape[1], 1), 1 / own.shape[1])
                gather(change, *level, columns, errors)
                step -= self._ridge * (mean if shared else own - mean)
                step /= self._ridge + (mass.sum(1, keepdims=True) if shared else mass)
                own += step
                deduct(change, *level, columns, errors)
