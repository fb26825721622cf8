"""Training the actor and the critic: on real steps with hindsight goals, and in the model.

In the model it is fitted value iteration with a one-step lookahead. Each step tries actions round
the actor's, and takes that of the lowest Q. The actor learns that action; the critic, its return.
"""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from controllers.play.actor_critic import DISCOUNT, EPISTEMIC_COST, GoalActorCritic, cost
from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.optim.training import Trainer, annealed
from mbrl.values.iteration import Steps, fitted_iteration
from mbrl.vision.objects.contact import OBJECT, OBJECT_STEP, ContactDynamics, direction, has_moved

RUNS, LENGTH, TRIES = 192, 8, 10  # in a round: imagined runs, their steps, and actions tried
UPDATES, BATCH, RATE = 16, 256, 3e-3  # Adam's, in a round
REAL = 32  # further rows in a batch, of play and of demonstrations each
TRACE = 0.6  # λ of the returns
PATIENCE = 40  # [steps] after which an imagined run has failed
SUCCESS_RATE, GOAL_GROWTH = 0.6, 1.08  # while this share of runs succeed, goals recede so much

Examples = tuple[np.ndarray, np.ndarray, Array]
"""States (n, 8), goals (n,), and the actions (n, m) that lead from one towards the other."""


def precisions(model: ContactDynamics, states: np.ndarray, actions: Array) -> Array:
    """(n, m, m): JᵀJ / s + I, where J is the slope of the object's next place in the action.

    So an error weighs by its effect. Actions are in units of `model.spread`, and s makes the two
    terms weigh the same on average.
    """
    count, size = actions.shape
    tried = actions[:, None] + 0.25 * np.vstack([model.spread.T, -model.spread.T])
    ends = model.step(states.repeat(2 * size, 0), tried.reshape(-1, size)).states[:, OBJECT]
    slopes = np.diff(ends.reshape(count, 2, size), axis=1)
    effects = (slopes.conj().mT * slopes).real
    return effects / (np.square(np.abs(slopes)).mean() + 1e-9) + np.eye(size)


def hindsight(
    path: np.ndarray, actions: Array, rng: np.random.Generator, *, shown: bool
) -> Examples:
    """Steps of one episode, each with the object's place in a later frame as its goal.

    Of play, only steps that moved it that way count. Of a demonstration (`shown`), all do.
    """
    times = np.arange(len(actions)).repeat(4)
    later = rng.integers(times + 1, len(path) if shown else np.minimum(times + 6, len(path)))
    goals, steps = path[later, OBJECT], path[times + 1, OBJECT_STEP]
    ways = goals - path[times, OBJECT]
    ways[np.isnan(ways)] = 0
    helped = (steps / direction(ways)).real > np.maximum(0.8 * np.abs(steps), 0.1)
    rows = (helped | shown) & (np.abs(ways) > 0.2) & np.isfinite(path[times]).all(1)
    return path[times[rows]], goals[rows], actions[times[rows]]


class Training:
    """A `ValueFunction` that trains a copy of `skill`. Its states have their goal as a last column.

    Args:
        paths: the states (T + 1, 8) of real episodes, where imagined runs start.
        examples: sets of real steps, each of which gets a share of every batch.
        weighted: whether the inverse model's loss uses `precisions`.

    Attributes:
        success: the share of recent imagined runs that reached their goal.
    """

    def __init__(
        self,
        skill: GoalActorCritic,
        paths: Sequence[np.ndarray],
        examples: Sequence[Examples],
        rng: np.random.Generator,
        *,
        weighted: bool,
    ) -> None:
        inverse, value = copy.deepcopy((skill.inverse, skill.value))
        self.skill, self.success = replace(skill, inverse=inverse, value=value), 0.0
        self._rng, self._weighted = rng, weighted
        self._trainer, self._rate = Trainer([*inverse, *value]), RATE
        states = np.vstack(paths)
        self._seen = states[np.isfinite(states).all(1)]
        self._pushing = self._seen[has_moved(self._seen)]
        self._real = [self._rows(*some) for some in examples if len(some[0])]
        self._recent: deque[list[Tensor]] = deque(maxlen=4)
        self._runs, self._ages = self._starts(RUNS), rng.integers(PATIENCE, size=RUNS)

    def run(self, rounds: int) -> GoalActorCritic:
        for done in np.arange(rounds) / rounds:
            report("Training in the model", done)
            self._rate = annealed(RATE, done)
            fitted_iteration(self, self._imagine(), DISCOUNT, 1, TRACE)
        return self.skill

    def values(self, states: np.ndarray) -> Array:
        return self.skill.values(states[:, :-1], states[:, -1])

    def fitted(self, steps: Steps, targets: Array) -> Self:
        rows = self._rows(steps.states[:, :-1], steps.states[:, -1], steps.actions)
        self._recent.append([*rows, torch.tensor(targets).float()])
        *imagined, returns = self._drawn([*map(torch.cat, zip(*self._recent, strict=True))], BATCH)
        sources = [imagined, *(self._drawn(rows, REAL) for rows in self._real)]
        batches = [torch.cat(parts, dim=1) for parts in zip(*sources, strict=True)]
        whiten = torch.tensor(np.linalg.inv(self.skill.model.spread).T).float()

        def loss(batch: tuple[Tensor, ...]) -> Tensor:
            x, offsets, axes, actions, weights, values = batch
            errors = (self.skill.propose(x, offsets, axes) - actions) @ whiten
            squares = (errors[:, :, None] * weights * errors[:, None]).sum((1, 2))
            # Under a root, the loss picks one of two good pushes rather than their mean.
            actor = (squares + 0.05).sqrt().mean()
            return actor + (self.skill.estimate(x[:BATCH]) - values).square().mean()

        self._trainer.train(loss, zip(*batches, returns, strict=True), self._rate)
        return self

    def _rows(self, states: np.ndarray, goals: np.ndarray, actions: Array) -> list[Tensor]:
        weights = np.tile(np.eye(actions.shape[1]), (len(states), 1, 1))
        if self._weighted:
            weights = precisions(self.skill.model, states, actions)
        labels = (torch.tensor(part).float() for part in (actions, weights))
        return [*self.skill.inputs(states, goals), *labels]

    def _drawn(self, parts: list[Tensor], count: int) -> list[Tensor]:
        rows = torch.from_numpy(self._rng.integers(len(parts[0]), size=(UPDATES, count)))
        return [part[rows] for part in parts]

    def _starts(self, count: int) -> np.ndarray:
        """Real states, half of them in the middle of a push, with new goals."""
        states = self._rng.choice(self._seen, count)
        if len(self._pushing):
            pushing = self._rng.choice(self._pushing, count)
            states = np.where(self._rng.random((count, 1)) < 0.5, pushing, states)
        return np.c_[states, self.skill.sample_goals(states, self._rng)]

    def _imagine(self) -> Steps:
        """The next steps of all runs. One that is over starts anew."""
        skill, rng, rows, results = self.skill, self._rng, [], []
        for t in range(LENGTH):
            states, goals = self._runs[:, :-1], self._runs[:, -1]
            actions = skill.actions(states, goals)[:, None]
            sizes = np.r_[0, np.geomspace(0.2, 1.5, TRIES - 1)][:, None]
            noise = sizes * rng.standard_normal((RUNS, TRIES, actions.shape[2]))
            tried = np.vstack((actions + noise @ skill.model.spread.T).clip(-1, 1))
            steps = skill.model.step(states.repeat(TRIES, 0), tried)
            best = skill.q_values(steps, goals.repeat(TRIES)).reshape(RUNS, TRIES).argmin(1)
            best += TRIES * np.arange(RUNS)
            after = skill.model.disturbed(steps.states[best], steps.noise[best], rng)
            costs, following = cost(after, goals), np.c_[after, goals]
            self._ages += 1
            over = (costs < 0.3) & (rng.random(RUNS) < 0.4) | (self._ages >= PATIENCE)
            results += list(costs[over] < 0.6)
            costs += EPISTEMIC_COST * steps.epistemic[best]
            goes_on = ~over & (t < LENGTH - 1)
            rows.append((self._runs, tried[best], costs, following, over & False, goes_on))
            self._runs = np.where(over[:, None], self._starts(RUNS), following)
            self._ages[over] = 0
        self.success += 0.3 * (int(sum(results)) / max(len(results), 1) - self.success)
        if self.success > SUCCESS_RATE:
            across = float(np.hypot(*np.ptp(skill.model.area, axis=0)))
            skill.goal_distance = min(GOAL_GROWTH * skill.goal_distance, max(across, 1))
        return Steps(*(np.concatenate(np.stack(part, 1)) for part in zip(*rows, strict=True)))
