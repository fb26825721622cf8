"""Where a cost wants the plant to rest. The cost names some states; the model gives the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, NumericalError
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep, with_slope
from mbrl.optim.base import TorchObjective
from mbrl.optim.lbfgs import LBFGS
from mbrl.search.equilibrium import Equilibria
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.episode import Episode

Loss = Callable[[Tensor], Tensor]
MIRAGE = 0.005  # of the cost's range, for each squared scale away from the best step seen
GUESSES, KEPT = 2048, 8  # points tried for the cost's minimum, and those that are then polished


@dataclass(frozen=True)
class Goal:
    """The cheapest state that the plant can stay in, as far as the model knows.

    Attributes:
        state, action: the extended state (size,), and the action (m,) that holds it.
        cost, floor: of a step there, and of the cheapest step whether it can be held or not.
        cost_range: how much more a bad step in the data costs. It is the search's unit of cost.
        curvature: (n,) the cost's second derivative in each state, in that unit.
        free: (n,) positions that must keep moving, because the cost asks for a speed.
        scale: (size,) of the states, for plans and policies.
    """

    state: Array
    action: Array
    cost: float
    floor: float
    cost_range: float
    curvature: Array
    free: np.ndarray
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
    problem, places = _Problem(model, cost), model.spec.index(model.spec.context)
    value, spread = context or (episodes[0].observations[0, places], np.zeros(len(places)))
    problem.hold(value)
    seen = problem.standardise(
        np.vstack([np.hstack([e.observations[:-1], e.actions]) for e in episodes])
    )
    # Where several actions would do, the middle of their ranges leaves the most room for feedback.
    home = problem.standardise(np.append(episodes[0].observations[0], model.spec.actuators.middle))
    guesses = np.vstack([home, seen, rng.uniform(-np.pi, np.pi, (GUESSES, len(home)))])
    if isinstance(cost, GoalCost):
        guesses[0] = np.where(cost.weight > 0, problem.standardise(cost.target), home)
    guesses = np.clip(guesses, *problem.bounds)
    with torch.no_grad():
        values = problem.cost(torch.tensor(guesses)).nan_to_num(np.inf, np.inf, np.inf).numpy()
    typical = np.quantile(values[1 : 1 + len(seen)], 0.9)
    if not np.isfinite(typical):
        raise NumericalError("The cost isn't finite on the episodes so far.")
    # Data that never left the goal shows no range, so the guesses set a floor.
    unit = max(typical - values.min(), 0.01 * (np.median(values) - values.min())) or 1.0

    # A regression's minimum may be a mirage, so it is sought near the best step seen.
    guessed = isinstance(cost, LearnedCost) and cost.form == "regression"
    space = model.spec.space.extended(model.spec.n_actions)
    if guessed:
        home = np.clip(seen[values[1 : 1 + len(seen)].argmin()], *problem.bounds)

    def ridge(z: Tensor) -> Tensor:  # Tikhonov regularisation decides what the cost leaves open
        if guessed:
            return MIRAGE * space.chord(z - torch.tensor(home)).square().sum(-1)
        return 1e-5 * (z - torch.tensor(home)).square().sum(-1)

    best = guesses[np.argsort(values, kind="stable")[:KEPT]]
    cheapest = problem.minimise(lambda z: problem.cost(z) / unit + ridge(z), best)
    # What the cost leaves open begins at home: from a guess it could settle in a steady fall.
    swapped = np.where(np.eye(len(home), dtype=bool), home, cheapest)
    with torch.no_grad():
        least, *others = problem.cost(torch.tensor(np.vstack([cheapest, swapped]))).tolist()
    left_open = np.equal(others, least) & (problem.bounds[0] <= home) & (home <= problem.bounds[1])
    cheapest = np.where(left_open, home, cheapest)
    free = problem.moving_positions(cheapest, unit)
    tried = cheapest[None]
    if guessed:
        tried = np.vstack([tried, home, best])
        for p, v in map(model.spec.index, model.spec.velocities.items()):
            tried[:, v] = np.where(free[p], tried[:, v], -problem.origin[v] / problem.scale[v])
    drift = problem.drift(tried[0], episodes, free)
    z = problem.minimise(lambda z: problem.cost(z) / unit + ridge(z) + drift(z), tried)
    ends = cost.finished if isinstance(cost, LearnedCost) and cost.finish else None
    if ends and not ends(*problem.split(torch.tensor(z))):
        z = cheapest  # where arriving ends the episode, there is no need to rest

    state, action = (part.numpy() for part in problem.split(torch.tensor(z)))
    z = problem.standardise(np.append(state, action))
    hessian = torch.autograd.functional.hessian(lambda z: problem.cost(z[None])[0], torch.tensor(z))
    curvature = (hessian.diagonal().nan_to_num(0, 0, 0).clamp(min=0).numpy() / problem.scale**2)[
        : len(state)
    ]
    held, floor = problem.cost(torch.tensor(np.array([z, cheapest]))).tolist()
    curvature, scale = curvature / unit, model.fitted.scale.copy()
    if body := model.spec.places:
        curvature[body.attitude] = curvature[body.attitude].max()
    scale[places] = np.where(spread > 0, spread, scale[places])
    return Goal(
        model.memory.at_rest(state, action), action, held, floor, unit, curvature, free, scale
    )


def goals_under(
    contexts: Array,
    goal: Goal,
    model: ForwardModel,
    cost: Cost,
    episodes: Sequence[Episode],
    rng: np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """The extended states (J, size) and actions (J, m) to rest in under `contexts` (J, c).

    They are those that `goal` moves into. With `rng` they are those nearest the start, which may
    lie on other branches, as an arm's elbow may bend either way.
    """
    problem, unit = _Problem(model, cost), goal.cost_range
    near = problem.standardise(np.append(goal.state[: problem.n], goal.action))
    drift = problem.drift(near, episodes, goal.free)
    problem.hold(contexts)
    starts = np.clip(near, *problem.bounds)
    if rng is not None:
        space = model.spec.space.extended(model.spec.n_actions)
        home = problem.standardise(np.append(episodes[0].observations[0], goal.action))
        moves = rng.uniform(-np.pi, np.pi, (GUESSES // 4, 1, len(near)))
        moves[..., problem.n :] = moves[..., model.spec.index(model.spec.velocities.values())] = 0
        posed = np.where(moves != 0, home + moves, near)
        guesses = np.clip(posed, *problem.bounds)
        with torch.no_grad():
            values = problem.cost(torch.tensor(guesses)).nan_to_num(np.inf).numpy()
        values = (values - values.min(0)) / values.std(0).clip(min=1e-300)
        best = (values + 0.03 * np.square(space.wrap(moves)).sum(-1)).argmin(0)
        starts = guesses[best, np.arange(len(contexts))]

    def loss(z: Tensor) -> Tensor:
        return (
            problem.cost(z) / unit + 1e-5 * (z - torch.tensor(starts)).square().sum(-1) + drift(z)
        )

    states, actions = (part.numpy() for part in problem.split(problem.minima(loss, starts, 200)))
    return model.memory.at_rest(states, actions), actions


class _Problem:
    """States and actions side by side, standardised."""

    def __init__(self, model: ForwardModel, cost: Cost) -> None:
        self.model, self._cost, spec = model, cost, model.spec
        self.n, actuators = spec.n_states, spec.actuators
        self.origin = np.append(model.fitted.origin[: self.n], actuators.middle)
        self.scale = np.append(model.fitted.scale[: self.n], actuators.reach)
        low, high = spec.state_bounds()
        self.bounds = (
            self.standardise(np.append(low, actuators.low)),
            self.standardise(np.append(high, actuators.high)),
        )

    def hold(self, context: Array) -> None:
        """Fix the context (..., c), by its bounds."""
        places = self.model.spec.index(self.model.spec.context)
        low, high = (np.tile(bound, (*context.shape[:-1], 1)) for bound in self.bounds)
        low[..., places] = high[..., places] = (context - self.origin[places]) / self.scale[places]
        self.bounds = low, high

    def standardise(self, both: Array) -> Array:
        return (both - self.origin) / self.scale

    def split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        both = z * torch.tensor(self.scale) + torch.tensor(self.origin)
        return self.model.spec.space.normalised(both[..., : self.n]), both[..., self.n :]

    def cost(self, z: Tensor) -> Tensor:
        return self._cost(*self.split(z[None]))[0]

    def minimise(self, loss: Loss, starts: Array) -> Array:
        """The best of the minima found from `starts` (k, n + m)."""
        z = self.minima(loss, starts)
        return z[loss(z).nan_to_num(np.inf).argmin()].numpy(force=True)

    def minima(self, loss: Loss, starts: Array, iterations: int = 60) -> Tensor:
        z = torch.tensor(starts, requires_grad=True)
        low, high = (np.broadcast_to(bound, starts.shape).ravel() for bound in self.bounds)
        TorchObjective(lambda: loss(z).sum(), [z]).minimize(LBFGS(iterations, 1e-10), (low, high))
        return z.detach()

    def moving_positions(self, z: Array, unit: float) -> np.ndarray:
        spec, free = self.model.spec, np.zeros(self.n, bool)

        def matters(places: list[int], values: Any) -> bool:
            changed = z.copy()
            changed[places] = values
            best, other = self.cost(torch.tensor(np.array([z, changed]))).tolist()
            return other - best > 0.05 * unit

        pairs = [([p], [v]) for p, v in map(spec.index, spec.velocities.items())]
        if body := spec.places:
            unnamed = [p for p in body.position if not matters([p], z[p] + 1e3)]
            free[unnamed] = True  # nothing depends on them
            pairs.append((body.attitude, body.spin))
        for p, v in pairs:
            doubted = isinstance(self._cost, LearnedCost) and not any(map(self._cost.may_want, v))
            free[p] |= matters(v, -self.origin[v] / self.scale[v]) and not doubted
        return free

    def drift(self, near: Array, episodes: Sequence[Episode], free: np.ndarray) -> Loss:
        """The squared drift, over the data's mean squared change plus the model's variance."""
        model, memory = self.model, self.model.memory
        equilibria, linearise = Equilibria(memory), MeanStep(model.transition()).linearise
        changes = np.vstack([np.diff(model.spec.unwrap(e.observations), axis=0) for e in episodes])
        x, u = (part.numpy() for part in self.split(torch.tensor(near)))
        variance = model.step(memory.at_rest(x, u), u).variance
        allowed = np.square(changes).mean(0) + 100 * variance
        weight = np.divide(~free, allowed, out=np.zeros(self.n), where=allowed > 0)
        weight[model.spec.index(model.spec.context)] = 0
        hidden = (0.1 * model.fitted.scale[self.n : self.n + memory.hidden]) ** -2
        weights = torch.tensor(np.append(weight, hidden))

        def drift(z: Tensor) -> Tensor:
            points = torch.cat(self.split(z), -1)
            change = with_slope(*equilibria.drift(linearise, points.numpy(force=True)), points)
            return (weights * change.square()).sum(-1)

        return drift
