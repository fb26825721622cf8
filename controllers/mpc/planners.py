"""Three ways to a plan: SQP from the last one, sampling, or both."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from controllers.mpc.task import Task
from mbrl.core.errors import Array
from mbrl.optim.base import Result
from mbrl.optim.sampling import CrossEntropy

WARM, COLD = 5, 20  # SQP iterations from the last plan, and from any other start
SAMPLES, ROUNDS, COLD_ROUNDS = 128, 2, 16
TO_NEXT_LEVEL = 1.5  # the spread for discrete actions: a relay switches only at a change of 1
RESTART_SAMPLES, RESTART_ITERATIONS = 128, 8  # a step with a restart must still fit into the period
MOST_PIECES = 3  # of a restart: SQP forgets its damping between two, so it needs a few iterations
ARRIVED = 0.02  # a plan whose last stages cost less than this share of a bad one needs no restart
BETTER = 0.02  # a restart must save this share of the cost of the plan in hand


class Planner(ABC):
    @abstractmethod
    def __call__(self, task: Task) -> Result:
        """The best flat path that it finds. It is called once for each solve."""

    def idle(self) -> Result | None:
        """Use a control step between two solves. It may find a better path for the last task."""
        return None


class Local(Planner):
    """SQP alone. It draws no random number, so it has no use for the seed."""

    def __init__(self, seed: int) -> None: ...

    def __call__(self, task: Task) -> Result:
        return task.refine(task.guess, COLD if task.fresh else WARM, tracking=not task.fresh)


class Sampling(Planner):
    """iCEM alone, which needs no slope of the cost.

    On an unstable plant nearly every open-loop sample falls over. So the first rounds sample under
    feedback towards the last plan, and the later ones are free to leave it.
    """

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(self, task: Task) -> Result:
        path, model = task.guess, task.predictor
        spread = TO_NEXT_LEVEL if model.spec.actuators.levels else 0.5
        search = CrossEntropy(SAMPLES, COLD_ROUNDS if task.fresh else ROUNDS, spread)
        if not task.fresh:
            gains = np.nan_to_num(model.gains(path, model.scale)[0])
            path = _sample(task, search, path, task.costs, self._rng, gains).x
        return _sample(task, search, path.reshape(task.guess.shape), task.costs, self._rng)


class Combined(Planner):
    """SQP, with a sampled restart for as long as the plan doesn't arrive at the goal.

    A restart that loses doubles the wait for the next, so a goal out of reach costs little time.
    Where control steps pass between two solves, they share a restart's work.
    """

    def __init__(self, seed: int) -> None:
        self._local, self._rng = Local(seed), np.random.default_rng(seed)
        self._wait = self._patience = 0
        self._work: Iterator[Result | None] = iter(())
        self._pace = 0

    def __call__(self, task: Task) -> Result:
        result, self._work = self._local(task), iter(())
        last_stages = task.terms.values(result.x.reshape(task.guess.shape))[-3:]
        arrives = last_stages.max() < task.terms.least + ARRIVED * task.unit
        if task.fresh or arrives:
            self._wait = self._patience = 0
        self._wait -= 1
        if arrives or self._wait >= 0 or not result.ok:
            return result
        if task.spare:
            task = replace(task, deadline=math.inf)
        self._work = self._restart(task, result, min(max(task.spare, 2), MOST_PIECES))
        self._pace = 1 if task.spare > 1 else 2
        return result if task.spare else self.idle() or result

    def idle(self) -> Result | None:
        return next(filter(None, itertools.islice(self._work, self._pace)), None)

    def _restart(self, task: Task, current: Result, pieces: int) -> Iterator[Result | None]:
        """Works in `pieces`, of which the last gives the result if it beats the `current` plan.

        Samples can reach an unstable goal, but not stay there. That part is left to SQP. So each
        is scored as if it stayed at its best stage, and SQP starts from just such a path.
        """

        def least_so_far(paths: Array) -> Array:
            return np.minimum.accumulate(task.terms.values(paths), axis=-1)

        size, idle = task.predictor.size, task.guess.copy()
        idle[:, size:] = task.predictor.idle
        found = _sample(task, CrossEntropy(RESTART_SAMPLES, 2), idle, least_so_far, self._rng)
        if found.ok:
            path = found.x.reshape(task.guess.shape)
            best = task.terms.values(path).argmin()
            path[best:, :size] = path[best, :size]
            for _ in range(pieces - 1):
                yield None
                found = task.refine(path, math.ceil(RESTART_ITERATIONS / (pieces - 1)))
                path = found.x.reshape(path.shape)
        if found.ok and found.value < current.value - BETTER * abs(current.value):
            self._wait = self._patience = 0
            yield found
        else:
            self._wait = self._patience = min(2 * self._patience + 1, len(task.guess))


def _sample(
    task: Task,
    search: CrossEntropy,
    path: Array,
    stage_costs: Callable[[Array], Array],
    rng: np.random.Generator,
    gains: Array | None = None,
) -> Result:
    """The best flat path that `search` finds from the actions of `path` (H + 1, w).

    With `gains` (H, m, size), each sample is steered towards the states of `path`. A discrete
    action is tried only at its levels.
    """
    model, rates, stages = task.predictor, task.limits.rates, len(path)
    size, actuators = model.size, model.spec.actuators

    def roll(plans: Array) -> Array:
        rows = np.empty((stages, len(plans), path.shape[1]))
        rows[..., size:] = plans.reshape(len(plans), stages, -1).swapaxes(0, 1)
        rows[0, :, :size], last = task.guess[0, :size], task.last_action
        for t, row in enumerate(rows[:-1]):
            if gains is not None and t:
                row[:, size:] += (row[:, :size] - path[t, :size]) @ gains[t].T
            row[:, size:] = last = actuators.snap(row[:, size:].clip(*rates.reachable(last)))
            if gains is not None:
                rows[t + 1, :, :size] = model.advance(row) + task.drift[t]
        if gains is None:
            rows[1:, :, :size] = model.follow(task.guess[0, :size], rows[:-1, :, size:], task.drift)
        return rows.swapaxes(0, 1)

    def values(plans: Array) -> Array:
        tried = roll(plans)
        penalty = task.constraints.penalty(tried.reshape(len(tried), -1))
        return stage_costs(tried).sum(-1) / task.unit + penalty

    search = replace(search, series=stages, seed=int(rng.integers(2**31)), deadline=task.deadline)
    bounds = np.tile(actuators.low, stages), np.tile(actuators.high, stages)
    result = search.minimize(values, path[:, size:].ravel(), bounds)
    return replace(result, x=roll(result.x[None]).ravel())


PLANNERS: dict[str, Callable[[int], Planner]] = {
    "auto": Combined,
    "sqp": Local,
    "sampling": Sampling,
}
