"""The model and the cost of a task, in stages for which an action is held."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable, given
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.regressors.networks import Networks
from mbrl.policies.rates import Rates
from mbrl.system.actuators import Limits
from mbrl.system.costs import Cost
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

MOVE, MOST_STRIDE, FEWEST_STAGES = 0.8, 10, 100  # in a stage; [steps]; in an episode
NOISE = 0.5  # of the RMS error, most of which comes from a few impacts
TRUSTED = 0.3  # how far past the data's range a state may be simulated, as a share of that range
FREE = 100  # times as far, for a state that is clipped only so that no number overflows
FAILED, STEEPNESS = 3.0, 10.0  # a stage's cost outside a limit, and its rise over a state's spread
MARGIN = 0.05  # of a state's spread: what a plan keeps from a limit, for the model's error


def choose_stride(spec: SystemSpec, episode: Episode) -> int:
    """The steps in which the states move, on average, by most of their standard deviation."""
    path = spec.unwrap(episode.observations)
    spread = spec.space.select(path.std(0).clip(max=1), path.std(0))  # an angle may go on turning
    change = np.sqrt(np.square(np.diff(path, axis=0)).mean(0))
    moving = change > 0
    moving[spec.index(spec.context)] = False
    pace = np.mean(change[moving] / spread[moving]) if moving.any() else 1.0
    return max(min(round(MOVE / pace), MOST_STRIDE, len(episode) // FEWEST_STAGES), 1)


@dataclass
class StageModel(Saveable, kind="Imagination"):
    """Actions are shares of their reach. Costs run from 0 to about 1 in the data.

    Attributes:
        limits: on the states, soft.
        bounds: (2, size) to which simulated states are clipped, since a model runs wild far from
            its data.
        floor, span: the cost's lowest value in the data, and how far above that a high one is.
    """

    model: ForwardModel
    cost: Cost
    stride: int
    limits: Limits
    bounds: Array
    floor: float = 0.0
    span: float = 1.0

    @classmethod
    def of(
        cls,
        model: ForwardModel,
        cost: Cost,
        stride: int,
        limits: Limits,
        states: Array,
        actions: Array,
    ) -> Self:
        """From the extended states (N, size) of real steps, and their actions (N, m)."""
        control, spec = model.for_control(coarse=False), model.spec
        room = control.memory.space.select(np.inf, TRUSTED * np.ptp(states, axis=0))
        room[spec.index(spec.context)] = np.inf
        # A mechanism's equations hold anywhere, and a clipped state would never reach its limit.
        free = getattr(model, "mechanism", None) is not None or not {*limits} <= {*spec.states}
        room[slice(None) if free else spec.index(limits)] *= FREE
        own = cls(model, cost, stride, {}, np.array([states.min(0) - room, states.max(0) + room]))
        costs = own.costs(states, own.shares(actions))
        span = np.quantile(costs, 0.95) - costs.min() or np.ptp(costs) or 1.0
        return replace(own, limits=dict(limits), floor=float(costs.min()), span=float(span))

    @cached_property
    def control(self) -> ForwardModel:
        return self.model.for_control(coarse=False)

    def shares(self, actions: Array) -> Array:
        return (actions - self.model.spec.actuators.middle) / self.model.spec.actuators.reach

    def actions(self, shares: Array) -> Array:
        actuators = self.model.spec.actuators
        return actuators.snap(actuators.middle + actuators.reach * shares)

    def advance(
        self,
        states: Array,
        shares: Array,
        stage: int,
        rates: Rates | None = None,
        last: Array | None = None,
    ) -> tuple[Array, Array]:
        """The states (b, size) a stage later, and its last actions (b, m).

        Under `rates`, the actions ramp from the `last` ones. An ensemble's members take the steps
        in turn, which averages their errors much as their mean would, at the cost of one.
        """
        wanted = self.actions(shares)
        for step in range(stage * self.stride, (stage + 1) * self.stride):
            last = wanted if rates is None else wanted.clip(*rates.reachable(last))
            states = self._steps[step % len(self._steps)](states, last)
        assert last is not None
        return np.fmin(np.fmax(states, self.bounds[0]), self.bounds[1]), last

    def disturbed(self, states: Array, rng: np.random.Generator) -> Array:
        """`states` (b, size), plus what the model usually fails to foresee in a stage."""
        fit = self.control.fitted
        errors = fit.process_sd * rng.standard_normal((len(states), len(fit.process_sd)))
        enter = fit.memory.shift()[1] @ fit.kinematics.coupling
        return states + NOISE * np.sqrt(self.stride) * errors @ enter.T

    def costs(self, states: Array, shares: Array) -> Array:
        """(...,) of the stages that end in `states` (..., size), under actions (..., m)."""
        own, actions = states[..., : self.model.spec.n_states], self.actions(shares)
        with torch.no_grad():
            rows = (torch.tensor(part).flatten(0, -2)[None] for part in (own, actions))
            costs = self.cost(*rows).numpy().reshape(own.shape[:-1])
        costs = (costs - self.floor) / self.span
        if self.limits:
            excess = self._excess(own).clip(min=0).sum(-1)
            costs = np.where(excess > 0, costs.clip(min=0) + FAILED + STEEPNESS * excess, costs)
        return np.nan_to_num(costs, nan=FAILED, posinf=FAILED, neginf=FAILED)

    def _excess(self, states: Array) -> Array:
        """(..., l): how far each limited value is past its margin, in its spreads."""
        spec, scale = self._limited, self._limit_scale
        (low, high), values = spec.limit_bounds(), spec.limited(states)
        margin = np.minimum(MARGIN, 0.1 * (high - low) / scale)
        return np.maximum(low - values, values - high) / scale + margin

    @cached_property
    def _limited(self) -> SystemSpec:
        return replace(self.model.spec, state_limits=self.limits)

    @cached_property
    def _limit_scale(self) -> Array:
        scales: Mapping[str, float] = dict(
            zip(self._limited.states, self.model.fitted.scale, strict=False)
        )
        return np.array([scales.get(name, 1.0) for name in self._limited.state_limits])

    @cached_property
    def _steps(self) -> list[MeanStep]:
        step = self.control.transition()
        if not isinstance(step.function, Networks):
            return [MeanStep(step)]
        return [MeanStep(replace(step, function=f)) for f in step.function.members()]

    def state(self) -> dict[str, Any]:
        return super().state() | {"cost": given("cost", self.cost)}
