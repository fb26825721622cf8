"""Steps that a learned model imagines, in runs that branch off the real ones (Sutton's Dyna)."""

import numpy as np

from controllers.qlearning.choices import ActionGrid, features
from controllers.qlearning.model import DynaModel
from mbrl.core.errors import Array
from mbrl.learner.rewards.steps import StepCosts, Terminations
from mbrl.values.iteration import Steps
from mbrl.values.q import Batch, QFunction

LIFE, EPSILON = 50, 0.3  # a run's mean length [steps], and the share of random actions in it
JITTER = 0.05  # of the states' standard deviations, added to a run's start
POOL, FIRST = 8192, 0.15  # starts to draw from, and the share of them that begin a real episode
TRUSTED = 0.5  # how far past the real states' range a run may go, as a share of that


class DynaRollouts:
    """An `Imagine` for a `batch` of real steps, which began at these `observations` (n, size)."""

    def __init__(
        self,
        model: DynaModel,
        choices: ActionGrid,
        batch: Batch,
        observations: Array,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._choices, self._rng, real = model, choices, rng, batch.steps
        self._terminates = Terminations(real.states, real.following, real.terminal, rng)
        self._costs = {}  # of ordinary steps, and of terminal ones
        for terminal in np.unique(real.terminal):
            own = real.some(np.flatnonzero(real.terminal == terminal))
            self._costs[terminal] = StepCosts(*self._parts(own), own.costs, rng)
        seen = np.vstack([real.states, real.following])
        room = TRUSTED * np.ptp(seen, axis=0) + 1e-9 * abs(seen).max(0)
        self._box = seen.min(0) - room, seen.max(0) + room

        later, first = 0.3 + batch.relevance, ~np.roll(real.continued, 1)
        chances = (1 - FIRST) * later / later.sum() + FIRST * first / first.sum()
        self._pool = rng.choice(len(real), POOL, p=chances)
        self._starts = model.decoding.decode(observations)
        self._jitter = JITTER * self._starts.std(0)
        self._states, self._origins = self._branches(0)

    @np.errstate(all="ignore")  # a run that the model sends wild is dropped
    def __call__(self, q: QFunction, runs: int, length: int) -> tuple[Steps, np.ndarray]:
        """The runs go on from the last call. One that ends or strays too far starts anew."""
        if len(self._states) != runs:
            self._states, self._origins = self._branches(runs)
        columns = [
            np.stack(part, 1) for part in zip(*(self._step(q) for _ in range(length)), strict=True)
        ]
        columns[4][:, -1] = False
        before, taken, after, ended, goes_on, inside, origins = map(np.concatenate, columns)
        steps = Steps(before, taken, np.zeros(len(taken)), after, ended, goes_on)
        steps = steps.some(np.flatnonzero(inside))
        for terminal, costs in self._costs.items():
            if len(rows := np.flatnonzero(steps.terminal == terminal)):
                steps.costs[rows] = costs(*self._parts(steps.some(rows)))
        return steps, origins[inside]

    def _step(self, q: QFunction) -> tuple[np.ndarray, ...]:
        """Move every run on. Returns a row for each, of the columns that `__call__` names."""
        rng, runs, origins = self._rng, len(self._states), self._origins.copy()
        before, random = self._features(self._states), rng.integers(len(self._choices), size=runs)
        taken = np.where(rng.random(runs) < EPSILON, random, q.action_values(before).argmin(1))
        self._states = self._model.step(self._states, self._choices.actions[taken])
        after = self._features(self._states)
        inside = ((self._box[0] <= after) & (after <= self._box[1])).all(1)
        ended = self._terminates(after)
        over = ~inside | ended | (rng.random(runs) < 1 / LIFE)
        self._states[over], self._origins[over] = self._branches(int(over.sum()))
        return before, taken, after, ended, ~over, inside, origins

    def _branches(self, count: int) -> tuple[Array, np.ndarray]:
        """States near those of random real steps, and the numbers of those steps."""
        rows = self._pool[self._rng.integers(POOL, size=count)]
        noise = self._rng.standard_normal((count, len(self._jitter)))
        return self._starts[rows] + self._jitter * noise, rows

    def _features(self, states: Array) -> Array:
        return features(self._model.decoding.raw, self._model.decoding.encode(states))

    def _parts(self, steps: Steps) -> tuple[Array, Array]:
        return np.c_[steps.states, self._choices.actions[steps.actions]], steps.following
