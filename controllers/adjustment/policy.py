"""The adjusted policy:  u = conversion(uₛ) + weight(x) · correction(x, uₛ),  with uₛ = π(x).

x is the state in which the action will arrive, and u then passes through the motors' inverse. For a
free body, an `Allocation` takes the place of the correction and of that inverse.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from controllers.adjustment.allocation import Allocation
from controllers.adjustment.conversion import Conversion
from controllers.adjustment.labels import Labels
from controllers.adjustment.models import INDUCING
from controllers.adjustment.motors import MotorInverse
from controllers.adjustment.reference import on_estimates
from controllers.adjustment.source import Source
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.models.base import ForwardModel
from mbrl.models.dynamics import Dynamics
from mbrl.models.estimator import Estimator
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.regressors.kernels.mechanical import MechanicalKernel, MechanicalMean
from mbrl.policies.base import NoDecision, StatePolicy, Status
from mbrl.policies.cloning import clone_policy
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.space import SINE_SD
from mbrl.system.spec import SystemSpec

TRUSTED = 2.0  # the correction is whole this far from the labels' middle, in half their range
LEAST_ARC = 0.25  # of that half range, for a sine or cosine: near ±1 they barely move
WIDEST = 30.0  # a trial that strays this many times the source's spread has run away


@dataclass
class Correction(Saveable, kind="Correction"):
    """What to add to the converted action. It fades out beyond the states that were seen.

    With state features s: mean(state, uₛ) exp(−½ Σ max(0, |s − middle| · gain − TRUSTED)²).
    """

    mean: MechanicalMean
    middle: Tensor  # (len(s),)
    gain: Tensor  # (len(s),)

    @classmethod
    def fit(
        cls, labels: Labels, conversion: Conversion, source: Source, trials: Sequence[Episode]
    ) -> Self:
        """From the labels, and the target's `trials`, which show how far from them it strays."""
        spec, wanted = source.spec, torch.tensor(labels.source_actions)
        x = _inputs(spec, torch.tensor(labels.states), wanted)
        visited = [
            _inputs(spec, torch.tensor(e.observations[:-1]), torch.tensor(source.replay([e])))
            for e in trials
        ]
        # The worst trial counts for good: a disturbance can send the target there again.
        usual = torch.stack([(v - x.mean(0)).abs().nanmedian(0).values for v in visited])
        strayed = usual.nan_to_num().amax(0)
        spread = strayed.clamp(max=WIDEST * x.std(0, correction=0))
        change = torch.tensor(labels.actions) - conversion(wanted)
        gp = GaussianProcess(INDUCING, kernel=MechanicalKernel(spec, spread=spread), zero_mean=True)
        mean = gp.fit(x, change, torch.tensor(labels.variance)).expansion()
        assert isinstance(mean, MechanicalMean)

        states = _state_columns(spec)
        low, high = x[:, states].aminmax(dim=0)
        least = strayed[states].clamp(
            torch.tensor(LEAST_ARC / SINE_SD * spec.space.feature_scale(0.0))
        )
        half = torch.maximum((high - low) / 2, least)
        return cls(mean, (high + low) / 2, torch.where(half > 0, 1 / half, 0))

    def __call__(self, states: Tensor, source_actions: Tensor) -> Tensor:
        """(..., n) and (..., mₛ) to (..., m)."""
        spec = self.mean.basis.spec
        x = _inputs(spec, states, source_actions)
        beyond = (x[..., _state_columns(spec)] - self.middle).abs() * self.gain - TRUSTED
        weight = torch.exp(-0.5 * beyond.clamp(min=0).square().sum(-1, keepdim=True))
        return torch.where(weight > 0, weight * self.mean(x), 0)


class AdjustedPolicy(StatePolicy, kind="AdjustedPolicy"):
    """A source policy, made to move the target as it moved its own robot.

    Args:
        estimator: a mechanism's, which finds the velocities and predicts through the delay.
        predictor: a black box with a delay, which is stepped through it instead.
    """

    def __init__(
        self,
        memory: Memory,
        source: Source,
        conversion: Conversion,
        correction: Correction | None,
        motors: MotorInverse | None = None,
        estimator: Estimator | None = None,
        predictor: ForwardModel | None = None,
        allocation: Allocation | None = None,
    ) -> None:
        super().__init__(memory, estimator)
        self.source, self.conversion, self.correction = source.fresh(), conversion, correction
        self.motors, self.predictor, self.allocation = motors, predictor, allocation
        self._source_outputs = allocation.reference.idle if allocation else None
        # Made now, since tensors that are made while acting or tracing can't be used elsewhere.
        self._steps = [predictor.transition()] * predictor.fitted.delay if predictor else []

    @classmethod
    def on(
        cls, model: Dynamics, source: Source, conversion: Conversion, correction: Correction | None
    ) -> Self:
        """With the compensation for whatever delay, lag and dead zone the target's `model` has."""
        control, parts = model.for_control(coarse=False), (source, conversion, correction)
        if control.fitted.delay:
            return cls(control.memory, *parts, predictor=control)
        memory = dataclasses.replace(control.memory, changes=0, actions=0)
        return cls(memory, *parts, MotorInverse.of(model), control.estimator)

    @classmethod
    def allocating(
        cls, model: Dynamics, source: Source, conversion: Conversion, allocation: Allocation
    ) -> Self:
        """For a free body, with the filter of the target's `model`."""
        control = model.for_control(coarse=False)
        parts = control.memory, on_estimates(source), conversion, None
        return cls(*parts, estimator=control.estimator, allocation=allocation)

    def replace(self, **changes: Any) -> Self:
        """A fresh copy, with other values for some of the constructor's arguments."""
        return self.restore(self.state() | changes)

    def act(self, state: Array) -> Array:
        with torch.inference_mode():
            arrival = self.arrival(torch.from_numpy(state))
        wanted = self.source(arrival.numpy())
        if not np.isfinite(wanted).all():
            reason = "the source policy returned NaN or an infinity"
            raise NoDecision(Status(False, reason, non_finite=True))
        self.status = self.source.status
        if self.status.halt:
            raise NoDecision(self.status)
        if self.allocation:  # in NumPy, which at this size is several times faster
            outputs = self.allocation.reference.lagged(self._source_outputs, wanted)
            self._source_outputs = outputs
            return self.allocation(state, outputs, self.conversion(outputs))
        with torch.inference_mode():
            return self.adjust(arrival, torch.from_numpy(wanted)).numpy()

    def arrival(self, states: Tensor) -> Tensor:
        """The extended states (..., size) in which an action that is sent in `states` arrives."""
        if states.shape[-1] < self.memory.size:
            return states
        newest = self.memory.size - self.memory.actions * self.spec.n_actions
        for step in self._steps:  # the actions given here come too late to count
            states = step(states, states[..., newest : newest + self.spec.n_actions])
        return states

    def adjust(self, states: Tensor, source_actions: Tensor) -> Tensor:
        """The target's actions (..., m), not yet clipped, for an `arrival` and (..., mₛ)."""
        n, actions = self.spec.n_states, self.conversion(source_actions)
        if self.allocation is not None:
            return self.allocation(states, source_actions, actions)
        if self.correction is not None:
            actions = actions + self.correction(states[..., :n], source_actions)
        if self.motors is None:
            return actions
        return self.motors(actions, states[..., n:] if states.shape[-1] > n else None)

    def in_torch(self, states: Tensor) -> Tensor:
        """The policy after its estimator, from extended states to actions that aren't yet clipped.

        Given bare states (..., n), it acts as if the target had no delay or lag.
        """
        if not self.source.is_network:
            raise InputError("The source policy isn't a built-in network: use `built_in()` first.")
        states = self.arrival(states)
        return self.adjust(states, self.source.in_torch(states[..., : self.spec.n_states]))

    def reset(self) -> None:
        super().reset()
        self.source.reset()
        self._source_outputs = self.allocation.reference.idle if self.allocation else None

    def built_in(self, seed: int = 0) -> "AdjustedPolicy":
        """A copy whose source is a `NetworkPolicy` without memory, for gradients and export.

        Any other source is imitated near its episodes. That is an approximation: try it out.
        """
        source = self.source.fresh()
        if not source.is_network:
            rng = np.random.default_rng(seed)
            pupil = clone_policy(source, Memory(source.spec), source.episodes, rng, polish=True)
            columns = list(range(self.spec.n_states))
            source = dataclasses.replace(source, policy=pupil, columns=columns)
        return self.replace(source=source)

    def state(self) -> dict[str, Any]:
        names = "memory", "source", "conversion", "correction", "motors", "estimator", "predictor"
        return {name: getattr(self, name) for name in (*names, "allocation")}


def _inputs(spec: SystemSpec, states: Tensor, actions: Tensor) -> Tensor:
    return spec.space.extended(actions.shape[-1]).features(torch.cat([states, actions], -1))


def _state_columns(spec: SystemSpec) -> list[int]:
    """Those of `_inputs` that aren't actions."""
    return [*range(spec.n_states), *range(spec.n_states - spec.space.feature_size, 0)]
