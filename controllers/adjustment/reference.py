"""The source's body as a reference model: the accelerations that its actions ask for."""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from controllers.adjustment.motors import poles
from controllers.adjustment.source import Source
from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.free_body.terms import UP
from mbrl.models.mechanics.kalman import KalmanFilter
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.models.mechanics.probing import probe_runs
from mbrl.models.response import Response, braked_limits, channels, fit_runs
from mbrl.policies.base import StatePolicy
from mbrl.system.rotations import Values, like, module_of
from mbrl.system.spec import SystemSpec

EXACT = 1e-6  # the share of its sensors' variance that a filter assumes of another's estimate


@dataclass
class ReferenceModel(Saveable, kind="ReferenceModel"):
    """The source's `mechanism`, whose motors have the outputs `idle` (mₛ,) before an episode."""

    mechanism: Mechanism
    idle: Array

    @classmethod
    def of(cls, source: Source, model: Dynamics | None = None) -> Self:
        """From `model`, else the one in the source policy's filter, else a fit to its episodes."""
        if model is None and (own := _filter_of(source)):
            return cls(own.mechanism, source.policy.memory.before)
        if model is None:
            try:
                model = Dynamics(source.spec).fit(source.episodes)
            except InputError as error:
                raise InputError(
                    f"The source episodes don't show the source's dynamics. {error} Or give "
                    "source_model=mbrl.Dynamics(source_spec).fit(episodes with exploration noise)."
                ) from error
        if not (isinstance(model, Dynamics) and _is_alike(model, source)):
            raise InputError(
                "source_model must be an mbrl.Dynamics with the target's states, body and dt, and "
                f"the source's {source.spec.n_actions} actions."
            )
        model.fitted  # noqa: B018 (it says so if there was no fit)
        assert model.mechanism is not None
        return cls(model.mechanism.mean.compact(), model.memory.before)

    def responses(self, source: Source, spec: SystemSpec) -> dict[str, Response]:
        """How the limited states of `spec` would answer its actions, on the source's body."""
        first = source.episodes[0]
        start = np.pad(first.observations[0], (0, self.mechanism.form.n_states - spec.n_states))
        runs = probe_runs(self.mechanism, spec, start, first.actions.mean(0), 0)
        seen = [channels(spec, *run, ()) for run in zip(*runs, strict=True)]
        return fit_runs(spec, seen, list(braked_limits(spec)))

    def lagged(self, outputs: Any, commands: Any) -> Any:
        """Its motors' outputs (mₛ,), a step later."""
        return commands + poles(self.mechanism) * (outputs - commands)


def accelerations(body: Mechanism, states: Values, outputs: Values) -> Values:
    """(..., k): ω̇, v̇ and any further states' rates, at states (..., n) and outputs (..., m).

    They are in the body's frame, so place, heading and the quaternion's sign don't enter. The
    transport term ω × v is left out, being the same for all bodies.
    """
    terms: Any = body.form.terms
    xp, (rows, left, right) = module_of(outputs), terms.factors.T.tolist()
    axes, values = np.eye(len(terms.inputs) - outputs.shape[-1]), body.coefficients[0]
    signals, _ = terms.signals(body.form, xp.concatenate([states, outputs], -1))
    gains = like(outputs, values[1 : 1 + len(rows), None] * axes[rows])
    up = signals[..., UP : UP + 3] @ like(outputs, axes[3:6])
    rates = (signals[..., left] * signals[..., right]) @ gains + values[0] * up
    if terms.inputs[3] < 0:  # of the travel, only the vertical part is known
        travel = like(outputs, axes[3:6].sum(0))
        return rates * (1 - travel) + (rates * up).sum(-1)[..., None] * up
    return rates


def on_estimates(source: Source) -> Source:
    """`source`, for readings that the target's filter has cleaned and stepped through its delay.

    A filter of its own assumes the source's body, and would drag them towards what that would do.
    """
    if not (own := _filter_of(source)) or (memory := source.policy.memory).actions:
        return source
    share = 1.0 if memory.hidden or memory.derived else EXACT  # it must still find velocities
    policy = copy.deepcopy(source.policy)
    policy.estimator = dataclasses.replace(own, delay=0, sensor=share * own.sensor)
    policy.reset()
    return dataclasses.replace(source, policy=policy)


def _filter_of(source: Source) -> KalmanFilter | None:
    policy = source.policy
    if isinstance(policy, StatePolicy) and _is_alike(policy, source):
        return policy.estimator if isinstance(policy.estimator, KalmanFilter) else None
    return None


def _is_alike(part: Dynamics | StatePolicy, source: Source) -> bool:
    return all(
        getattr(part.spec, name) == getattr(source.spec, name)
        for name in ("places", "n_states", "n_actions", "dt")
    )
