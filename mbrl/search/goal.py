"""Where a cost wants the plant to rest. The cost names some states; the model gives the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, NumericalError
from mbrl.models.base import ForwardModel
from mbrl.optim.base import TorchObjective
from mbrl.optim.lbfgs import LBFGS
from mbrl.rollout.linearise import MeanStep, with_slope
from mbrl.search.equilibrium import Equilibria
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.episode import Episode

Loss = Callable[[Tensor], Tensor]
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
    """

    state: Array
    action: Array
    cost: float
    floor: float
    cost_range: float
    curvature: Array
    free: np.ndarray


def find_goal(
    model: ForwardModel, cost: Cost, episodes: Sequence[Episode], rng: np.random.Generator
) -> Goal:
    """Minimise the cost alone, and from there the cost together with the state's drift."""
    problem = _Problem(model, cost)
    seen = problem.standardise(
        np.vstack([np.hstack([e.observations[:-1], e.actions]) for e in episodes])
    )
    home = problem.standardise(
        np.append(episodes[0].observations[0], model.spec.actuators.resting_action)
    )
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

    def ridge(z: Tensor) -> Tensor:  # Tikhonov regularisation decides what the cost leaves open
        return 1e-5 * (z - torch.tensor(home)).square().sum(-1)

    best = guesses[np.argsort(values, kind="stable")[:KEPT]]
    cheapest = problem.minimise(lambda z: problem.cost(z) / unit + ridge(z), best)
    free = problem.moving_positions(cheapest, unit)
    drift = problem.drift(cheapest, episodes, free)
    z = problem.minimise(lambda z: problem.cost(z) / unit + ridge(z) + drift(z), cheapest[None])

    state, action = (part.numpy() for part in problem.split(torch.tensor(z)))
    hessian = torch.autograd.functional.hessian(lambda z: problem.cost(z[None])[0], torch.tensor(z))
    curvature = (hessian.diagonal().nan_to_num(0, 0, 0).clamp(min=0).numpy() / problem.scale**2)[
        : len(state)
    ]
    held, floor = problem.cost(torch.tensor(np.array([z, cheapest]))).tolist()
    return Goal(
        model.memory.at_rest(state, action), action, held, floor, unit, curvature / unit, free
    )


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

    def standardise(self, both: Array) -> Array:
        return (both - self.origin) / self.scale

    def split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        both = z * torch.tensor(self.scale) + torch.tensor(self.origin)
        return both[..., : self.n], both[..., self.n :]

    def cost(self, z: Tensor) -> Tensor:
        return self._cost(*self.split(z[None]))[0]

    def minimise(self, loss: Loss, starts: Array) -> Array:
        """The best of the minima found from `starts` (k, n + m)."""
        z = torch.tensor(starts, requires_grad=True)
        low, high = (np.tile(bound, len(starts)) for bound in self.bounds)
        TorchObjective(lambda: loss(z).sum(), [z]).minimize(LBFGS(60, 1e-10), (low, high))
        return z[loss(z).nan_to_num(np.inf).argmin()].numpy(force=True)

    def moving_positions(self, z: Array, unit: float) -> np.ndarray:
        spec, free = self.model.spec, np.zeros(self.n, bool)
        for pair in spec.velocities.items():
            p, v = spec.index(pair)
            stopped = z.copy()
            stopped[v] = -self.origin[v] / self.scale[v]
            moving, still = self.cost(torch.tensor(np.array([z, stopped]))).tolist()
            free[p] = still - moving > 0.05 * unit
        return free

    def drift(self, near: Array, episodes: Sequence[Episode], free: np.ndarray) -> Loss:
        """The squared drift, over the data's mean squared change plus the model's variance."""
        model, memory = self.model, self.model.memory
        equilibria, linearise = Equilibria(memory), MeanStep(model.transition()).linearise
        changes = np.vstack([np.diff(model.spec.unwrap(e.observations), axis=0) for e in episodes])
        x, u = (part.numpy() for part in self.split(torch.tensor(near)))
        variance = model.step(memory.at_rest(x, u), u).variance
        allowed = np.square(changes).mean(0) + 100 * variance
        weight = torch.tensor(np.divide(~free, allowed, out=np.zeros(self.n), where=allowed > 0))

        def drift(z: Tensor) -> Tensor:
            points = torch.cat(self.split(z), -1)
            change = with_slope(*equilibria.drift(linearise, points.numpy(force=True)), points)
            return (weight * change.square()).sum(-1)

        return drift
