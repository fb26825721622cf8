"""Where a cost wants the plant to rest. The cost names some states; the model gives the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, NumericalError
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.models.base import ForwardModel
from mbrl.search.steady_state import GUESSES, RIDGE, Loss, SteadyStateProblem
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.episode import Episode

TRUST = 0.005  # of the cost's range, for each squared scale away from the best step seen
KEPT = 8  # the best guesses, which are then polished


@dataclass(frozen=True)
class Goal:
    """The cheapest state that the plant can stay in, as far as the model knows.

    Attributes:
        state, action: the extended state (size,), and the action (m,) that holds it.
        cost, floor: of a step there, and of the cheapest step whether it can be held or not.
        cost_range: how much more a bad step in the data costs. It is the search's unit of cost.
        curvature: (n,) the cost's second derivative in each state, in that unit.
        free: (n,) positions that must keep moving, because the cost asks for a speed.
        wheels: the angles on which neither the plant nor the cost depends. They are free too.
        scale: (size,) of the states, for plans and policies.
    """

    state: Array
    action: Array
    cost: float
    floor: float
    cost_range: float
    curvature: Array
    free: np.ndarray
    wheels: list[int]
    scale: Array


def find_goal(
    model: ForwardModel,
    cost: Cost,
    episodes: Sequence[Episode],
    rng: np.random.Generator,
    context: tuple[Array, Array] | None = None,
) -> Goal:
    """Minimise the cost alone, and from there the cost together with the state's drift.

    `context` gives the value (c,) at which that is held, and its spread.
    """
    spec, problem = model.spec, SteadyStateProblem(model, cost)
    first, places = episodes[0].observations[0], spec.index(spec.context)
    value, spread = context or (first[places], np.zeros(len(places)))
    problem.hold(value)
    # Where several actions would do, the middle of their ranges leaves the most room for feedback.
    home = problem.standardise(np.append(first, spec.actuators.middle))
    best, best_seen, unit = _survey(problem, cost, home, episodes, rng)

    learned = cost if isinstance(cost, LearnedCost) else None
    regressed = learned is not None and learned.form == "regression"
    home = best_seen if regressed else home
    space = spec.space.extended(spec.n_actions)

    def loss(z: Tensor) -> Tensor:
        share, away = problem.cost(z) / unit, z - torch.tensor(home)
        if regressed:  # its minimum may be spurious far from the data
            return share + TRUST * space.chord(away).square().sum(-1)
        return share + RIDGE * away.square().sum(-1)

    cheapest = _cheapest(problem, loss, best, home)
    free, starts = problem.moving_positions(cheapest, unit), cheapest[None]
    wheels = [place for place in model.fitted.wheels if not problem.costs_anywhere(place, best)]
    free[wheels] = True
    if regressed:
        starts = _stopped(problem, np.vstack([cheapest, home, best]), free)
    drift = problem.drift(starts[0], episodes, free)
    z = problem.minimise(lambda z: loss(z) + drift(z), starts)
    if learned and learned.finish and not learned.finished(*problem.split(torch.tensor(z))):
        z = cheapest  # where arriving ends the episode, there is no need to rest

    state, action = (part.numpy() for part in problem.split(torch.tensor(z)))
    z = problem.standardise(np.append(state, action))
    held, floor = problem.cost(torch.tensor(np.array([z, cheapest]))).tolist()
    curvature, scale = problem.curvature(z) / unit, model.fitted.scale.copy()
    if body := spec.places:
        curvature[body.attitude] = curvature[body.attitude].max()
    scale[places] = np.where(spread > 0, spread, scale[places])
    extended = model.memory.at_rest(state, action)
    return Goal(extended, action, held, floor, unit, curvature, free, wheels, scale)


def _survey(
    problem: SteadyStateProblem,
    cost: Cost,
    home: Array,
    episodes: Sequence[Episode],
    rng: np.random.Generator,
) -> tuple[Array, Array, float]:
    """The cheapest guesses (KEPT, n + m), the cheapest step seen, and the cost's range."""
    seen = np.vstack([np.hstack([e.observations[:-1], e.actions]) for e in episodes])
    random = rng.uniform(-np.pi, np.pi, (GUESSES, len(home)))
    if isinstance(cost, GoalCost):
        home = np.where(cost.weight > 0, problem.standardise(cost.target), home)
    guesses = np.clip(np.vstack([home, problem.standardise(seen), random]), *problem.bounds)
    values = problem.costs(guesses)
    of_seen = values[1 : 1 + len(seen)]
    if not np.isfinite(bad := np.quantile(of_seen, 0.9)):
        raise NumericalError("The cost isn't finite on the episodes so far.")
    # Data that never left the goal shows no range, so the guesses set a floor.
    unit = max(bad - values.min(), 0.01 * (np.median(values) - values.min())) or 1.0
    return guesses[np.argsort(values, kind="stable")[:KEPT]], guesses[1 + of_seen.argmin()], unit


def _cheapest(problem: SteadyStateProblem, loss: Loss, starts: Array, home: Array) -> Array:
    """The minimum of `loss`. What the cost leaves open is at `home`, and not in a steady fall."""
    z, (low, high) = problem.minimise(loss, starts), problem.bounds
    least, *others = problem.costs(np.vstack([z, np.where(np.eye(len(z), dtype=bool), home, z)]))
    return np.where(np.equal(others, least) & (low <= home) & (home <= high), home, z)


def _stopped(problem: SteadyStateProblem, z: Array, free: np.ndarray) -> Array:
    """`z` (k, n + m), with no velocity but those of the `free` positions."""
    spec, still = problem.model.spec, problem.standardise(0 * problem.origin)
    for p, v in map(spec.index, spec.velocities.items()):
        z[:, v] = np.where(free[p], z[:, v], still[v])
    return z
