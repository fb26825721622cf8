"""Where a cost wants the plant to rest. The cost names some states; the model gives the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, NumericalError
from mbrl.models.dynamics import Dynamics
from mbrl.optim.base import TorchObjective
from mbrl.optim.lbfgs import LBFGS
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
    model: Dynamics, cost: Cost, episodes: Sequence[Episode], rng: np.random.Generator
) -> Goal:
    """Minimise the cost alone, and from there the cost together with the state's drift."""
    space = _Space(model, cost)
    seen = space.standardise(
        np.vstack([np.hstack([e.observations[:-1], e.actions]) for e in episodes])
    )
    home = space.standardise(
        np.append(episodes[0].observations[0], model.spec.actuators.resting_action)
    )
    guesses = np.vstack([home, seen, rng.uniform(-np.pi, np.pi, (GUESSES, len(home)))])
    if isinstance(cost, GoalCost):
        guesses[0] = np.where(cost.weight > 0, space.standardise(cost.target), home)
    guesses = np.clip(guesses, *space.bounds)
    with torch.no_grad():
        values = space.cost(torch.tensor(guesses)).nan_to_num(np.inf, np.inf, np.inf).numpy()
    typical = np.quantile(values[1 : 1 + len(seen)], 0.9)
    if not np.isfinite(typical):
        raise NumericalError("The cost isn't finite on the episodes so far.")
    # Data that never left the goal shows no range, so the guesses set a floor.
    unit = max(typical - values.min(), 0.01 * (np.median(values) - values.min())) or 1.0

    def nearness(z: Tensor) -> Tensor:  # it decides what the cost leaves open
        return 1e-5 * (z - torch.tensor(home)).square().sum(-1)

    best = guesses[np.argsort(values, kind="stable")[:KEPT]]
    cheapest = space.minimise(lambda z: space.cost(z) / unit + nearness(z), best)
    free = space.moving_positions(cheapest, unit)
    drift = space.drift(cheapest, episodes, free)
    z = space.minimise(lambda z: space.cost(z) / unit + nearness(z) + drift(z), cheapest[None])

    state, action = (part.numpy() for part in space.split(torch.tensor(z)))
    hessian = torch.autograd.functional.hessian(lambda z: space.cost(z[None])[0], torch.tensor(z))
    curvature = (hessian.diagonal().nan_to_num(0, 0, 0).clamp(min=0).numpy() / space.scale**2)[
        : len(state)
    ]
    held, floor = space.cost(torch.tensor(np.array([z, cheapest]))).tolist()
    return Goal(
        model.memory.at_rest(state, action), action, held, floor, unit, curvature / unit, free
    )


class _Space:
    """States and actions side by side, standardised."""

    def __init__(self, model: Dynamics, cost: Cost) -> None:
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
        """How far a point is from rest, in usual steps. An unsure model counts less."""
        model, memory, step = self.model, self.model.memory, self.model.transition()
        changes = np.vstack([np.diff(model.spec.unwrap(e.observations), axis=0) for e in episodes])
        x, u = (part.numpy() for part in self.split(torch.tensor(near)))
        doubt = model.step(memory.at_rest(x, u), u).variance
        allowed = np.square(changes).mean(0) + 100 * doubt
        weight = torch.tensor(np.divide(~free, allowed, out=np.zeros(self.n), where=allowed > 0))
        basis = np.eye(len(near))
        at_rest = torch.tensor(memory.at_rest(basis[:, : self.n], basis[:, self.n :]))

        def drift(z: Tensor) -> Tensor:
            state, action = self.split(z)
            after = step(torch.cat([state, action], -1) @ at_rest, action)[..., : self.n]
            return (weight * (after - state).square()).sum(-1)

        return drift
