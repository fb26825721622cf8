"""Rewards that fall with a distance, in whatever way: its length, a tolerance, or a threshold.

A gap is one signed error: between an entry and zero, the best place seen, or another entry. Such a
reward is a monotone function of the right gaps' norm, so isotonic regression leaves no residual.
Stepwise selection finds those gaps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.learner.rewards.cost import spanning
from mbrl.system.space import StateSpace

MOST_ROWS, MOST_GAPS, MOST_OPTIONS = 400, 6, 300
ROUNDED = 0.03  # of the usual distance: so near the goal, the norm is smoothed (pseudo-Huber)


class Gap(NamedTuple):
    """Entry `place`, less entry `partner` if that isn't negative, less `centre`."""

    place: int
    partner: int = -1
    centre: float = 0.0


@dataclass
class Distance(Saveable, kind="DistanceCost"):
    """floor + slope · √(|e|² + rounding²) + effort · |u|², for rows (g + m) of gaps and actions."""

    centre: Array  # (g,)
    angles: Sequence[int]
    rounding: float
    slope: float
    effort: float
    floor: float

    def __call__(self, rows: Tensor) -> Tensor:
        g = len(self.centre)
        gaps = rows[..., :g] - rows.new_tensor(self.centre)
        if self.angles:
            gaps = StateSpace(g, tuple(self.angles)).wrap(gaps)
        distance = (gaps.square().sum(-1) + self.rounding**2).sqrt()
        return self.floor + self.slope * distance + self.effort * rows[..., g:].square().sum(-1)


@dataclass
class DistanceFit:
    """The gaps that explain some costs best.

    Attributes:
        error: what the best monotone function of their norm misses, as a share of the spread.
        effort: the weight of the squared action.
    """

    gaps: list[Gap]
    error: float
    effort: float

    @classmethod
    def search(
        cls, steps: "Samples", starts: Sequence[list[Gap]], options: Sequence[Gap], effort: float
    ) -> Self:
        """From the best of `starts`, add, drop or swap one of the `options` while that helps."""
        steps = steps.some(spanning(steps.costs - effort * steps.efforts, MOST_ROWS))
        options = options[:MOST_OPTIONS]
        squares = {gap: steps.squares([gap]) for gap in itertools.chain(options, *starts)}

        def error(gaps: list[Gap]) -> float:
            if not gaps:
                return 1.0
            return _unexplained(np.sum([squares[gap] for gap in gaps], 0), steps, effort)

        gaps = min([*starts, []], key=error)
        for _ in range(2 * MOST_GAPS):
            if gaps and effort:
                effort = _best_effort(steps.squares(gaps), steps, effort)
            if (least := error(gaps)) < 1e-3:
                break
            fewer = [[gap for gap in gaps if gap != out] for out in gaps]
            moves = [
                [*kept, new]
                for kept in [*fewer, *[gaps] * (len(gaps) < MOST_GAPS)]
                for new in options
                if all(new.place != gap.place for gap in kept)
            ]
            if error(best := min([*fewer, *moves, gaps], key=error)) > 0.9 * least:
                break
            gaps = best
        return cls(gaps, error(gaps), effort)


@dataclass(frozen=True)
class Samples:
    """Each step's entries (N, f), its squared action (N,) and its cost (N,)."""

    entries: Array
    efforts: Array
    costs: Array
    angles: Sequence[int]

    def some(self, rows: np.ndarray) -> "Samples":
        return Samples(self.entries[rows], self.efforts[rows], self.costs[rows], self.angles)

    def squares(self, gaps: Sequence[Gap]) -> Array:
        """(N,): the squared norm of the gaps."""
        total = np.zeros(len(self.costs))
        for place, partner, centre in gaps:
            gap = self.entries[:, place] - (partner >= 0) * self.entries[:, partner] - centre
            total += StateSpace(1, (0,) * (place in self.angles)).wrap(gap[:, None])[:, 0] ** 2
        return total


def _unexplained(squares: Array, steps: Samples, effort: float) -> float:
    # In a tie the costlier step comes first, so that a tie can't pass for a rise.
    costs = steps.costs - effort * steps.efforts
    costs = costs[np.lexsort((-costs, squares))]
    left = costs - scipy.optimize.isotonic_regression(costs).x
    return float(np.sqrt(np.mean(left**2)) / (costs.std() or 1))


def _best_effort(squares: Array, steps: Samples, guess: float) -> float:
    return scipy.optimize.minimize_scalar(
        lambda effort: _unexplained(squares, steps, effort),
        bounds=(0, 2 * guess),
        options={"xatol": 1e-5 * guess},
    ).x
