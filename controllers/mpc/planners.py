"""Three ways to a plan: downhill from the last one, by sampling, or both."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from controllers.mpc.receding import Task
from mbrl.errors import Array
from mbrl.optim.base import Result
from mbrl.optim.sampling import CrossEntropy

WARM, COLD = 5, 20  # SQP iterations from the last plan, and from any other start
SAMPLES, ROUNDS = 256, 4
RIVAL_SAMPLES, RIVAL_ITERATIONS = 128, 8  # a step with a rival must still fit into the period
ARRIVED = 0.02  # a plan whose last stages cost less than this share of a bad one needs no rival
BETTER = 0.02  # a rival must save this share of the cost of the plan in hand


class Planner(Protocol):
    def __call__(self, task: Task) -> Result:
        """The best flat path that it finds. It is called once a step."""


class Local:
    """SQP alone. It draws no random number, so it has no use for the seed."""

    def __init__(self, seed: int) -> None: ...

    def __call__(self, task: Task) -> Result:
        return task.refine(task.guess, COLD if task.fresh else WARM)


class Sampling:
    """iCEM alone, which needs no slope of the cost."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(self, task: Task) -> Result:
        search = CrossEntropy(SAMPLES, ROUNDS * (3 if task.fresh else 1), spread=0.5)
        actions = task.guess[:, task.predictor.size :]
        return _sample(task, search, actions, task.terms.values, self._rng)


class Combined:
    """SQP, with a sampled rival for as long as the plan doesn't arrive at the goal.

    A rival that loses doubles the wait for the next, so a goal out of reach costs little time.
    """

    def __init__(self, seed: int) -> None:
        self._local, self._rng = Local(seed), np.random.default_rng(seed)
        self._wait = self._patience = 0

    def __call__(self, task: Task) -> Result:
        result = self._local(task)
        last_stages = task.terms.values(result.x.reshape(task.guess.shape))[-3:]
        arrives = last_stages.max() < task.terms.least + ARRIVED * task.unit
        if task.fresh or arrives:
            self._wait = self._patience = 0
        self._wait -= 1
        if arrives or self._wait >= 0 or not result.ok:
            return result
        rival = self._rival(task)
        if rival.ok and rival.value < result.value - BETTER * abs(result.value):
            self._wait = self._patience = 0
            return rival
        self._wait = self._patience = min(2 * self._patience + 1, len(task.guess))
        return result

    def _rival(self, task: Task) -> Result:
        """Samples can reach an unstable goal, but not stay there. That part is left to SQP.

        So each is scored as if it stayed at its best stage, and SQP starts from just such a path.
        """

        def if_it_stayed(paths: Array) -> Array:
            return np.minimum.accumulate(task.terms.values(paths), axis=-1)

        size = task.predictor.size
        idle = np.tile(task.predictor.spec.actuators.resting_action, (len(task.guess), 1))
        found = _sample(task, CrossEntropy(RIVAL_SAMPLES, 2), idle, if_it_stayed, self._rng)
        if not found.ok:
            return found
        path = found.x.reshape(task.guess.shape)
        best = task.terms.values(path).argmin()
        path[best:, :size] = path[best, :size]
        return task.refine(path, RIVAL_ITERATIONS)


def _sample(
    task: Task,
    search: CrossEntropy,
    actions: Array,
    stage_costs: Callable[[Array], Array],
    rng: np.random.Generator,
) -> Result:
    """The best flat path that `search` finds from `actions` (H + 1, m)."""
    model, actuators, stages = task.predictor, task.predictor.spec.actuators, len(actions)

    def paths(plans: Array) -> Array:
        allowed = task.limits.rates.obey(plans.reshape(-1, *actions.shape), task.last_action)
        return model.roll(task.guess[0, : model.size], allowed)

    def values(plans: Array) -> Array:
        tried = paths(plans)
        penalty = task.constraints.penalty(tried.reshape(len(tried), -1))
        return stage_costs(tried).sum(-1) / task.unit + penalty

    search = replace(search, series=stages, seed=int(rng.integers(2**31)), deadline=task.deadline)
    bounds = np.tile(actuators.low, stages), np.tile(actuators.high, stages)
    result = search.minimize(values, actions.ravel(), bounds)
    return replace(result, x=paths(result.x).ravel())


PLANNERS: dict[str, Callable[[int], Planner]] = {
    "auto": Combined,
    "sqp": Local,
    "sampling": Sampling,
}
