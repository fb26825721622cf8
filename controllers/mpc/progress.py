"""Whether the plant gets as near to the goal as the plans predict."""

from collections import deque
from typing import NamedTuple

import numpy as np

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array

FAR = 0.03  # of the spread of the states that the cost weighs
NOISE = 4.0  # standard deviations, within which the goal counts as reached
NEARER = 0.5  # a plan that leaves less than this share of the distance is on its way to the goal
STUCK = 0.7  # a plant that leaves more than this share is not
VOTES = 9  # the plans in a verdict, which goes with most of them


class _Promise(NamedTuple):
    due: int
    start: float
    end: float


class Progress:
    """Holds each plan to the distance from the goal that it predicted for its end.

    Attributes:
        trouble: a sentence while the plant stays far from a goal that the plans approach.
    """

    def __init__(self, predictor: Predictor, weights: Array, wait: int) -> None:
        """`weights` (n,) are the cost's. A plan's promise is due after `wait` control steps."""
        self._spec, self._weights, self._wait = predictor.spec, weights, wait
        spread, noise = weights @ predictor.scale[: len(weights)] ** 2, weights @ predictor.noise
        self._far = max(FAR * spread**0.5, NOISE * noise**0.5)
        self._promises: deque[_Promise] = deque()
        self._broken: deque[bool] = deque(maxlen=VOTES)
        self.trouble: str | None = None

    def update(self, step: int, path: Array, targets: Array) -> None:
        """Take in the plan (T, w) made at this control `step`, and its `targets` (T, w)."""
        spec, n = self._spec, len(self._weights)
        errors = spec.difference(path[[0, -1], :n], targets[[0, -1], :n])
        now, end = np.sqrt(errors**2 @ self._weights)
        self._promises.append(_Promise(step + self._wait, now, end))
        while self._promises[0].due <= step:
            _, start, promised = self._promises.popleft()
            stuck = min(now, start) > self._far and now > STUCK * start
            self._broken.append(stuck and max(promised, end) < NEARER * min(now, start))
        self.trouble = None
        if 2 * sum(self._broken) > VOTES and now > self._far:
            i = int((errors[0] ** 2 * self._weights).argmax())
            self.trouble = (
                f"{spec.states[i]} stays {abs(errors[0, i]):.3g} from its goal, though the model "
                "predicts that it gets there"
            )
