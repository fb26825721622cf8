"""Minimising a cost over the states and actions in which a model can rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep, with_slope
from mbrl.optim.base import TorchObjective
from mbrl.optim.lbfgs import LBFGS
from mbrl.search.equilibrium import Equilibria
from mbrl.system.costs import Cost
from mbrl.system.episode import Episode

Loss = Callable[[Tensor], Tensor]
GUESSES = 2048  # random points that are tried for a cost's minimum
RIDGE = 1e-5  # Tikhonov regularisation, which decides what the cost leaves open


class SteadyStateProblem:
    """Its variables z (..., n + m) are a state and an action side by side, standardised."""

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

    def costs(self, z: Array) -> Array:
        """`cost` without a gradient, and infinite where it isn't finite."""
        with torch.no_grad():
            return self.cost(torch.tensor(z)).nan_to_num(np.inf, np.inf, np.inf).numpy()

    def costs_anywhere(self, place: int, z: Array) -> bool:
        """Whether the cost depends on this variable, near any of the points `z` (k, n + m)."""
        return bool((self.costs(z + np.eye(z.shape[1])[place]) != self.costs(z)).any())

    def curvature(self, z: Array) -> Array:
        """(n,): the cost's second derivative in each state, in the state's own units."""
        hessian = torch.autograd.functional.hessian(
            lambda z: self.cost(z[None])[0], torch.tensor(z)
        )
        return (hessian.diagonal().nan_to_num(0, 0, 0).clamp(min=0).numpy() / self.scale**2)[
            : self.n
        ]

    def minimise(self, loss: Loss, starts: Array) -> Array:
        """The best of the minima found from `starts` (k, n + m)."""
        z = self.minima(loss, starts)
        return z[loss(z).nan_to_num(np.inf).argmin()].numpy(force=True)

    def minima(self, loss: Loss, starts: Array, iterations: int = 60) -> Tensor:
        """A local minimum from each of `starts` (k, n + m)."""
        z = torch.tensor(starts, requires_grad=True)
        low, high = (np.broadcast_to(bound, starts.shape).ravel() for bound in self.bounds)
        TorchObjective(lambda: loss(z).sum(), [z]).minimize(LBFGS(iterations, 1e-10), (low, high))
        return z.detach()

    def moving_positions(self, z: Array, unit: float) -> np.ndarray:
        """(n,): those that can't rest at `z`, since the cost there asks for a speed."""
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
