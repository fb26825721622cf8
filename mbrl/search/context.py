"""How the goal moves with the context, such as a target in the observation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.coverage import representative
from mbrl.search.goal import Goal
from mbrl.search.steady_state import GUESSES, RIDGE, SteadyStateProblem
from mbrl.system.costs import Cost
from mbrl.system.episode import Episode
from mbrl.system.space import StateSpace

CONTEXTS = 64  # for which the goal is found
LINEAR = 0.03  # the goal moves linearly if a line misses less than this share of its variance
NEIGHBOURS = 3  # for each entry of the context, in the fit of a local slope


@dataclass(frozen=True)
class MovingGoal:
    """The goal under J contexts, as the planner's `rows` (J, size + m), which hold those too.

    Attributes:
        places: (c,) of the context in a row.
    """

    rows: Array
    places: list[int]
    space: StateSpace

    def line(self, centre: Array, weighed: Array) -> Array | None:
        """The slopes (c, size + m) of the rows in the context, if they lie on a line.

        Only the states that the cost has `weighed` (n,) must.
        """
        gaps = self.space.difference(self.rows, centre)
        slopes = np.linalg.lstsq(gaps[:, self.places], gaps)[0].astype(np.float64)
        weights = np.pad(weighed / (weighed.max() or 1), (0, gaps.shape[1] - len(weighed)))
        weights[self.places] = 0
        missed = np.square(gaps - gaps[:, self.places] @ slopes).mean(0) @ weights
        return slopes if missed < LINEAR * (np.square(gaps).mean(0) @ weights + 0.1) else None

    def local_slopes(self) -> Array:
        """(J, c, size + m), each from its nearest neighbours. Those on another branch are far."""
        features, c = self.space.features(self.rows), len(self.places)
        nearest = np.argsort(cdist(features, features), axis=1)[:, 1 : 1 + NEIGHBOURS * c]
        gaps = self.space.difference(self.rows[nearest], self.rows[:, None])
        weights = np.linalg.norm(gaps, axis=-1, keepdims=True).clip(min=1e-9) ** -2
        return np.linalg.pinv(weights * gaps[..., self.places], rcond=0.03) @ (weights * gaps)


def goals_in_context(
    starts: Array,
    goal: Goal,
    model: ForwardModel,
    cost: Cost,
    episodes: Sequence[Episode],
    rng: np.random.Generator,
) -> list[tuple[Array, Array]]:
    """Extended states (J, size) and actions (J, m) to rest in, over the contexts of `starts`.

    There are two branches, as an arm's elbow may bend either way: that into which `goal` moves,
    and that nearest the first episode's start.
    """
    spec, problem = model.spec, SteadyStateProblem(model, cost)
    places = spec.index(spec.context)
    near = problem.standardise(np.append(goal.state[: spec.n_states], goal.action))
    drift = problem.drift(near, episodes, goal.free)
    spread_out = representative(starts[:, places] / goal.scale[places], CONTEXTS)[:CONTEXTS]
    problem.hold(starts[spread_out][:, places])

    def rest_near(first: Array) -> tuple[Array, Array]:
        def loss(z: Tensor) -> Tensor:
            share = problem.cost(z) / goal.cost_range
            return share + RIDGE * (z - torch.tensor(first)).square().sum(-1) + drift(z)

        states, actions = (part.numpy() for part in problem.split(problem.minima(loss, first, 200)))
        return model.memory.at_rest(states, actions), actions

    home = problem.standardise(np.append(episodes[0].observations[0], goal.action))
    return [rest_near(np.clip(near, *problem.bounds)), rest_near(_poses(problem, home, near, rng))]


def _poses(
    problem: SteadyStateProblem, home: Array, near: Array, rng: np.random.Generator
) -> Array:
    """For each context, a cheap pose (J, n + m) not far from `home`, at the speeds of `near`."""
    spec = problem.model.spec
    moves = rng.uniform(-np.pi, np.pi, (GUESSES // 4, 1, len(near)))
    moves[..., spec.n_states :] = moves[..., spec.index(spec.velocities.values())] = 0
    guesses = np.clip(np.where(moves != 0, home + moves, near), *problem.bounds)
    values = problem.costs(guesses)
    values = (values - values.min(0)) / values.std(0).clip(min=1e-300)
    distances = np.square(spec.space.extended(spec.n_actions).wrap(moves)).sum(-1)
    return guesses[(values + 0.03 * distances).argmin(0), np.arange(guesses.shape[1])]
