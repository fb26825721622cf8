"""The policies from which gradient descent starts: planned paths, LQR and gain schedules."""

import itertools
import math

import numpy as np

from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import Batch
from mbrl.search.planner import Trajectory
from mbrl.search.problem import SearchProblem
from mbrl.system.costs import step_costs

PLANS, EPISODE_GUESSES = 28, 4  # guesses for the planner: random ones, and the best episodes
LENGTHS = 0.12, 0.8  # of the plans, as shares of the horizon
LIBRARY, GAIN = 6, 0.03  # the most plans in a policy, and the share of the loss that each must save
FINALISTS = 4
EFFORTS = 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0  # LQR's weights on the action that are tried
WIDTHS = 0.25, 0.6  # of a gain schedule's basis functions, as `Seeder.scheduled` takes them


def initial_policies(problem: SearchProblem) -> list[NetworkPolicy]:
    """A few promising RBF policies, each built on other plans."""
    plans, seeder = _plans(problem), problem.seeder
    batch = problem.batch(math.ceil(2 * problem.engine.particles * max(problem.fineness, 0.5)))
    policies = [seeder.follow(library) for library in _libraries(problem, plans, batch)]
    if len(problem.equilibria) > 1 and not problem.moving:  # feedback alone may reach every goal
        policies = [regulator(problem, batch), *policies[: FINALISTS - 1]]
    for goal in problem.moving:
        tried = [seeder.scheduled(goal, *pair) for pair in itertools.product(EFFORTS, WIDTHS)]
        policies = [problem.cheapest(tried, batch), *policies[: FINALISTS - 2]]
    return policies


def regulator(problem: SearchProblem, batch: Batch) -> NetworkPolicy:
    """LQR at the goal, with the weight on the action that does best on `batch`."""
    holds = (problem.planner.holds(problem.planner.target[None], effort) for effort in EFFORTS)
    return problem.cheapest([problem.seeder.follow([], hold) for hold in holds], batch)


def _libraries(
    problem: SearchProblem, plans: list[Trajectory], batch: Batch
) -> list[list[Trajectory]]:
    """The best sets of one plan or none. Where starts differ, the first grows greedily."""
    follow, singles = problem.seeder.follow, [[], *([plan] for plan in plans)]
    scores = problem.scores([follow(single) for single in singles], batch)
    library, *others = (singles[i] for i in np.argsort(scores, kind="stable"))
    score = scores.min()
    while plans and len(library) < LIBRARY:
        scores = problem.scores([follow([*library, plan]) for plan in plans], batch)
        if not scores.min() < score - GAIN * abs(score):
            break
        library, score = [*library, plans[scores.argmin()]], scores.min()
    return [library, *others[: FINALISTS - 1]]


def _plans(problem: SearchProblem) -> list[Trajectory]:
    """Plans of many lengths, from random guesses and from the best episodes."""
    memory, planner, rng = problem.model.memory, problem.planner, problem.rng
    starts = memory.at_rest(problem.starts.sample(PLANS, rng))
    horizon = problem.horizon * problem.fineness
    lengths = np.ceil(horizon * np.geomspace(*LENGTHS, PLANS)).astype(int)
    guesses = [planner.guess(x, steps, rng) for x, steps in zip(starts, lengths, strict=True)]
    costed = [(step_costs(problem.objective.cost, e), e) for e in problem.episodes]
    for costs, episode in sorted(costed, key=lambda pair: pair[0].mean())[:EPISODE_GUESSES]:
        if (steps := costs[: lengths[-1]].argmin() + 1) > 1:
            states = memory.extend(memory.spec.unwrap(episode.observations), episode.actions)
            guesses.append(planner.rows(states[:steps], episode.actions[:steps]))
    return planner.plans(guesses)
