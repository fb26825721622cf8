"""Stepwise regression for several rows that draw on one set of candidate terms.

It picks a few dozen of several hundred products, which is too many for the sparse Bayesian fit to
begin with. That fit then prunes these.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from mbrl.core.errors import Array

POLES = 0.0, 0.5, 0.8, 0.93
RIDGE = 1e-8
ONCE_KNOWN = 5.0  # the price of a term in one more row: a motor's force enters several
RELATED = 2.0
MOST_TERMS = 80


@dataclass(frozen=True)
class Row:
    """The regression of a `target` (T,) on `terms` (T, d), filtered until its errors are white.

    A rate that is a difference of noisy readings has errors that cancel from step to step. A leaky
    sum with the right `pole` undoes that (generalised least squares).
    """

    terms: Array
    target: Array
    pole: float
    runs: np.ndarray  # where each but the first begins

    @classmethod
    def of(cls, terms: Array, target: Array, steps: np.ndarray) -> Self:
        """`steps` (T,) number the rows, and show where they don't follow on."""
        gaps = np.diff(steps)
        runs, both = np.flatnonzero(gaps > gaps.min(initial=2**31)) + 1, np.c_[terms, target]
        errors = cls(terms, target, 0.0, runs).errors
        pole = min(POLES, key=lambda pole: np.square(_summed(errors, pole, runs)).sum())
        both = _summed(both, pole, runs)
        return cls(both[:, :-1], both[:, -1], pole, runs)

    @property
    def errors(self) -> Array:
        return self.target - self.terms @ _fit(self.terms, self.target)[0]

    @property
    def log_error(self) -> float:
        return float(np.log(np.square(self.errors).sum() + 1e-300))

    def first(self) -> tuple[float, float]:
        """The first term's coefficient, and its variance."""
        found, inverse = _fit(self.terms, self.target)
        return found[0], inverse[0, 0] * np.square(self.errors).mean() + 1e-300


def select(
    rows: list[Row], given: list[int], candidates: Array, prices: Array, families: np.ndarray
) -> list[tuple[list[int], Array]]:
    """For each row: the `candidates` (T, c) that it takes, and the coefficients of its terms.

    A row keeps its first `given` terms. A candidate must lower T log(squared error) by its price
    (c,), unless one of its family (c,) is in already. A term that no longer pays is dropped again.
    """
    fits = [_Fit(row, count, candidates) for row, count in zip(rows, given, strict=True)]
    # Near a working point a product can pass for a sum of two terms, so the cheap ones go first.
    for offered in (prices < prices.max(), np.ones(len(prices), bool)):
        for _ in range(2 * MOST_TERMS):
            gains = np.array([fit.gains for fit in fits])
            known = np.isin(np.arange(len(prices)), [i for fit in fits for i in fit.chosen])
            asked = np.where(np.isin(families, families[known]), RELATED, prices)
            worth = offered * ((gains - ONCE_KNOWN).clip(min=0).sum(0) - ~known * asked)
            if worth[best := int(worth.argmax())] <= 0:
                break
            for fit, gain in zip(fits, gains[:, best], strict=True):
                if gain > ONCE_KNOWN:
                    fit.take(best)
        for fit in fits:
            fit.barred.clear()
    return [(fit.chosen, fit.coefficients) for fit in fits]


class _Fit:
    def __init__(self, row: Row, given: int, candidates: Array) -> None:
        self._terms = np.c_[row.terms[:, :given], _summed(candidates, row.pole, row.runs)]
        self._given, self._target, self.barred = given, row.target, list[int]()
        self._sizes, self._pull = np.square(self._terms).sum(0), row.target @ self._terms
        self._overlaps = {i: self._terms[:, i] @ self._terms for i in range(given)}
        self._refit()

    @property
    def chosen(self) -> list[int]:
        return [i - self._given for i in self._overlaps if i >= self._given]

    def take(self, candidate: int) -> None:
        place = self._given + candidate
        self._overlaps[place] = self._terms[:, place] @ self._terms
        while (losses := self._refit()[self._given :]).min(initial=np.inf) < ONCE_KNOWN - 1:
            self.barred.append(dropped := self.chosen[losses.argmin()])
            del self._overlaps[self._given + dropped]

    def _refit(self) -> Array:
        """Set each candidate's gain, and return the loss of dropping each term."""
        places, overlaps = list(self._overlaps), np.array(list(self._overlaps.values()))
        inverse, count = _inverse(overlaps[:, places]), len(self._target)
        self.coefficients = inverse @ self._pull[places]
        left = np.square(self._target - self._terms[:, places] @ self.coefficients).sum()
        left += RIDGE * np.square(self._target).sum() + 1e-300
        new = self._sizes - (overlaps * (inverse @ overlaps)).sum(0)
        pull = self._pull - self.coefficients @ overlaps
        shares = pull**2 / np.where(new > 100 * RIDGE * self._sizes, new, np.inf) / left
        spare = max(count - 2 * len(places), 0)
        self.gains = -spare * np.log1p(-shares.clip(max=0.999))[self._given :]
        self.gains[self.barred] = 0
        self.gains *= len(places) < MOST_TERMS
        return spare * np.log1p(self.coefficients**2 / inverse.diagonal() / left)


def _fit(terms: Array, target: Array) -> tuple[Array, Array]:
    inverse = _inverse(terms.T @ terms)
    return inverse @ (target @ terms), inverse


def _inverse(gram: Array) -> Array:
    size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    unit = np.outer(size, size)
    return np.linalg.inv(gram / unit + RIDGE * np.eye(len(gram))) / unit


def _summed(values: Array, pole: float, runs: np.ndarray) -> Array:
    parts = np.split(values, runs)
    return np.concatenate([scipy.signal.lfilter([1], [1, -pole], part, axis=0) for part in parts])
