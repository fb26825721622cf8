"""Minimisation by sampling, for objectives that have no gradient or many minima."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array
from mbrl.optim.base import Bounds, Result

Batched = Callable[[Array], Array]
"""Points (k, d) to their values (k,)."""

ELITE = 0.06  # the share of the samples that the next ones are drawn round
MOMENTUM = 0.2
FINEST = 0.02  # the smallest samples, as a share of the spread


@dataclass(frozen=True)
class CrossEntropy:
    """The cross-entropy method with smooth noise and kept elites (iCEM).

    Half of the samples are smaller than the spread, by factors of up to 50. So one call can both
    leave a poor start and polish a good one. Reference: Pinneri et al., CoRL 2020.

    Attributes:
        spread: the first standard deviation, as a share of half of the range, or of 1 without one.
        series: if a point is a series of rows, their number. Noise is then smooth along it.
        deadline: a reading of `time.perf_counter` at which it fails, with the best point so far.
    """

    samples: int = 256
    iterations: int = 30
    spread: float = 1.0
    series: int = 1
    seed: int = 0
    deadline: float = math.inf

    def minimize(self, objective: Batched, start: Array, bounds: Bounds | None = None) -> Result:
        low, high = (-np.inf, np.inf) if bounds is None else bounds
        rng, reach = np.random.default_rng(self.seed), (high - low) / 2 + np.zeros_like(start)
        mean, sd = np.clip(start, low, high), self.spread * np.where(reach < np.inf, reach, 1)
        elites, lowest = mean[None], math.inf
        for iteration in range(1, self.iterations + 1):
            points = np.clip(mean + sd * self._noise(len(start), rng), low, high)
            points[: len(elites) + 1] = np.vstack([elites, mean])
            values = np.nan_to_num(objective(points), nan=np.inf, posinf=np.inf, neginf=np.inf)
            order = np.argsort(values, kind="stable")[: max(2, int(ELITE * self.samples))]
            elites, lowest = points[order], float(values[order[0]])
            if time.perf_counter() > self.deadline:
                return Result(elites[0], lowest, "failed", iteration, "it ran out of time")
            # Taken round the old mean, the spread stays wide for as long as the mean travels.
            sd = MOMENTUM * sd + (1 - MOMENTUM) * np.sqrt(np.square(elites - mean).mean(0))
            mean = elites.mean(0)
        if lowest == math.inf:
            return Result(elites[0], lowest, "failed", 0, "the objective was never finite")
        return Result(elites[0], lowest, "budget", self.iterations)

    def _noise(self, size: int, rng: np.random.Generator) -> Array:
        """(samples, size). Each sample stays correlated for its own share of the series."""
        noise = rng.standard_normal((self.series, self.samples, size // self.series))
        memory = np.exp(-(self.series ** -rng.uniform(0, 0.8, (self.samples, 1))))
        for t in range(1, self.series):
            noise[t] = memory * noise[t - 1] + np.sqrt(1 - memory**2) * noise[t]
        noise *= FINEST ** rng.uniform(-1, 1, (self.samples, 1)).clip(0)
        return noise.swapaxes(0, 1).reshape(self.samples, size)
