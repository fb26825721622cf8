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
from mbrl.values.iteration import Steps
from mbrl.values.q import Batch

TRACE = 0.8
RUNS, LENGTH = 320, 30  # of the steps that are imagined for a fit
RIDGE = 0.5  # [steps] that pull a correction towards 0
LEAST_VISITS = 0.2  # [steps] for which a cell is worth keeping
HANDOVER = 3  # sweeps in which new cells take over the values of the old


@dataclass
class QTable(Saveable, kind="QTable"):
    """A `QFunction` of at most `max_entries` entries, one for each action in each of C cells.

    Attributes:
        finest: the most cells a side that refining leads to.
        keys: (C,) name the cells, the coarsest first.
        weights, visits: (C, A) the corrections, and the real steps that they have seen.
        optimism: a count-based exploration bonus, as of the last fit's batch. Over
            (1 + visits)², it is taken off an action's value, so that the greedy policy explores.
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

    @property
    def details(self) -> dict[str, float]:
        return {"entries": self.entries, "side": int(self.grids.counts.max())}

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

    def fitted(self, batch: Batch, iterations: int, rng: np.random.Generator) -> "QTable":
        """It first moves its cells to where the batch's relevant steps are."""
        steps, relevance = batch.steps, batch.relevance
        start = replace(self, optimism=batch.optimism)
        if batch.imagine:
            more, origins = batch.imagine(start, RUNS, LENGTH)
            steps, relevance = Steps.joined([steps, more]), np.append(relevance, relevance[origins])
        fit = _Backfitting(start, steps, relevance, len(batch.steps))
        table, taken = fit.table, (np.arange(len(steps)), steps.actions)
        if self.entries and (table.grids is not self.grids or (table._rows(self.keys) < 0).any()):
            former = blend(self.weights, *self._locate(steps.states))[taken]
            for _ in range(HANDOVER):
                fit.sweep(former)
        # A bonus is a part of its step's cost. The weights hold only the rest of the value.
        ahead = table._locate(steps.following)
        own, bonus = table._bonus(fit.rows, fit.shares)[taken], table._bonus(*ahead)
        batch = replace(batch, steps=replace(steps, costs=steps.costs - own))
        for iteration in range(iterations):
            report("Fitting the Q-table", iteration / iterations)
            fit.sweep(own + batch.targets(batch.steps, blend(table.weights, *ahead) - bonus, TRACE))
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

    def _bonus(self, rows: np.ndarray, shares: np.ndarray) -> Array:
        if not self.optimism:
            return np.zeros((rows.shape[1], self.weights.shape[1]))
        near = [blend(self.visits, rows[[i]], shares[[i]]) for i in range(1, len(rows))]
        if self.entries + self.weights.shape[1] > self.max_entries:
            # A cell that there was no room for isn't new. It has its share of the coarser visits.
            counts = self.grids.counts
            for i in range(2, len(rows)):
                absent = (shares[i] * (rows[i] < 0)).sum(1, keepdims=True)
                near[i - 1] += absent * near[i - 2] * (counts[i - 1] / counts[i]).prod()
        return self.optimism * np.mean((1 + np.array(near)) ** -2, axis=0)


def _most_used(
    found: np.ndarray, shares: np.ndarray, steps: Steps, relevance: Array, most: int
) -> np.ndarray:
    """The keys of at most so many of the cells `found` (L, n, V) for the steps, the coarsest first.

    Lingering adds little to a cell's use, and a run's cells share its relevance. Otherwise a policy
    that is stuck or lost would draw the entries away from the path that works.
    """
    numbers, keys = pd.factorize(found.ravel())
    kept = np.flatnonzero(np.bincount(numbers, shares.ravel()) >= LEAST_VISITS)
    if len(kept) > most:
        runs = np.cumsum(~np.roll(steps.continued, 1)) - 1
        weights = np.bincount(runs, relevance) / np.bincount(runs) ** 2
        stays, pairs = pd.factorize(
            (numbers.reshape(found.shape) + len(keys) * runs[:, None]).ravel()
        )
        run, cell = np.divmod(pairs, len(keys))
        use = np.bincount(cell, weights[run] * np.log1p(np.bincount(stays, shares.ravel())))
        kept = kept[np.argsort(-use[kept], kind="stable")[:most]]
    return keys[kept[np.argsort(keys[kept] % LEVELS, kind="stable")]]


class _Backfitting:
    """Ridge regression by backfitting, of a new `table` with the cells that a batch needs most."""

    def __init__(self, former: QTable, steps: Steps, relevance: Array, real: int) -> None:
        width = former.weights.shape[1]
        grids = former.grids.covering(np.vstack([steps.states, steps.following]))
        found, self.shares = grids.locate(steps.states)
        keys = _most_used(found, self.shares, steps, relevance, former.max_entries // width)
        weights, self._mass, visits = np.zeros((3, len(keys), width))
        if grids is former.grids:
            old = former._rows(keys)
            weights[old >= 0] = former.weights[old[old >= 0]]
        self.table = replace(former, grids=grids, keys=keys, weights=weights, visits=visits)
        self.rows, self._actions = self.table._rows(found), steps.actions
        for level in zip(self.rows, self.shares, strict=True):
            gather(self._mass, *level, self._actions, np.ones(len(steps)))
            gather(visits, *level, self._actions, 1.0 * (np.arange(len(steps)) < real))
        self._ends = np.searchsorted(keys % LEVELS, np.arange(len(found) + 1))

    def sweep(self, targets: Array) -> None:
        """One pass from coarse to fine for what the actions have in common, and one for the rest.

        Otherwise the places in a cell at which each action was tried would pass for its worth.
        """
        if self.table.grids.categories.all():
            self._average(targets)
            return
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
                step -= RIDGE * (mean if shared else own - mean)
                step /= RIDGE + (mass.sum(1, keepdims=True) if shared else mass)
                own += step
                deduct(change, *level, columns, errors)

    def _average(self, targets: Array) -> None:
        """Discrete states have no neighbours, so each entry is the mean of its own targets.

        An action never tried counts as its state's worst, or to an optimist as its best.
        """
        weights, tried = self.table.weights, self._mass[1:] > 0
        weights[:], sign = 0, -1 if self.table.optimism else 1
        weights[0] = (sign * targets).max() * sign  # the one cell that answers for unknown states
        gather(weights, self.rows[1], self.shares[1], self._actions, targets - weights[0, 0])
        weights[1:] /= np.where(tried, self._mass[1:], 1)
        extreme = sign * np.where(tried, sign * weights[1:], -np.inf).max(1, keepdims=True)
        weights[1:] = np.where(tried, weights[1:], extreme)
