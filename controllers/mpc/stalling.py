"""Whether the plant gets as near to the goal as the plans predict."""

import math

import numpy as np

from controllers.mpc.monitor import WINDOW
from controllers.mpc.predictor import Predictor
from controllers.mpc.targets import Targets
from controllers.mpc.terms import GoalTerms
from controllers.mpc.timing import Timing
from mbrl.core.errors import Array

FAR = 0.03  # of the spread of the states that the cost weighs
NOISE = 4.0  # standard deviations, within which the goal counts as reached
NEARER = 0.6  # a plan that leaves less than this share of the distance is on its way to the goal
MOVED = 0.8  # a distance that changes by this factor is no longer the same
PATIENCE = 3  # how many times as long as a plan foresaw the plant may take


class StallDetector:
    """Starts a timer when a plan approaches the goal, which only the plant's moving can stop.

    Attributes:
        trouble: a sentence while the plant stays far from a goal that the plans approach.
    """

    def __init__(self, predictor: Predictor, targets: Targets, timing: Timing) -> None:
        self._spec, self._timing = predictor.spec, timing
        weights = (targets.weights + targets.implied)[: self._spec.n_states]
        spread, noise = weights @ predictor.scale[: len(weights)] ** 2, weights @ predictor.noise
        self._far = max(FAR * spread**0.5, NOISE * noise**0.5)
        self._distance, self._due, self._predicted = math.inf, math.inf, 0
        # The disturbance observer gets the time to take an offset away.
        self._least_wait = WINDOW * max(2 * timing.interval, timing.stride)
        self.trouble: str | None = None

    def update(self, step: int, path: Array, terms: GoalTerms) -> None:
        """Take in the plan (T, w) made at this control `step`, and its cost."""
        spec, n, timing = self._spec, self._spec.n_states, self._timing
        squares = spec.difference(path[:, :n], terms.targets[:, :n]) ** 2 * terms.weights[:n]
        for goal in terms.outputs:
            squares = np.c_[squares, np.square(goal.residuals(path)).sum(1)]
        distances = np.sqrt(squares.sum(1))
        now, nearer = distances[0], distances < NEARER * distances[0]
        if nearer.any():
            self._predicted = step
        if step > self._due:  # a plant that merely hunts to and fro mustn't pass for moving on
            moved, self._distance = now < self._distance / 4, max(self._distance, now)
        else:
            moved = not MOVED * self._distance < now < self._distance / MOVED
        if moved or now < self._far or step > self._predicted + self._least_wait:
            self._due = math.inf
        if self._due == math.inf and nearer.any():
            wait = max(PATIENCE * timing.stride * int(nearer.argmax()), self._least_wait)
            self._distance, self._due = now, step + wait
        self.trouble = None
        if step > self._due:
            named = [*zip(spec.states, terms.weights, strict=False)]
            named += [(goal.name, goal.weight) for goal in terms.outputs]
            name, weight = named[squares[0].argmax()]
            self.trouble = (
                f"{name} stays {(squares[0].max() / weight) ** 0.5:.3g} from its goal, though the "
                "model predicts that it gets there"
            )
