"""Gradient descent on a noisy objective."""

from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array
from mbrl.optim.base import Bounds, Differentiable, Result

MOMENTUM, MEMORY = 0.9, 0.99


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, ICLR 2015), with a rate that falls to zero along a cosine.

    A noisy value can't rank points, so the result is the last point with a finite value. A step
    to a point without one is halved.
    """

    iterations: int = 300
    rate: float = 0.03

    def minimize(
        self, objective: Differentiable, start: Array, bounds: Bounds | None = None
    ) -> Result:
        x = last_x = start if bounds is None else np.clip(start, *bounds)
        mean, square, steps, last = np.zeros_like(x), np.zeros_like(x), 0, np.inf
        for iteration in range(self.iterations):
            value, gradient = objective(x)
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                x = (x + last_x) / 2
                continue
            last_x, last, steps = x, value, steps + 1
            # These weights build in the correction for starting the averages at zero.
            mean += (gradient - mean) * (1 - MOMENTUM) / (1 - MOMENTUM**steps)
            square += (gradient**2 - square) * (1 - MEMORY) / (1 - MEMORY**steps)
            rate = self.rate * (1 + np.cos(np.pi * iteration / self.iterations)) / 2
            x = x - rate * mean / (np.sqrt(square) + 1e-8)
            if bounds is not None:
                x = np.clip(x, *bounds)
        if not steps:
            return Result(last_x, np.inf, "failed", 0, "the objective was never finite")
        return Result(last_x, last, "budget", self.iterations)
