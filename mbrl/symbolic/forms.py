"""Models and costs as CasADi functions, for a solver of your own."""

import dataclasses

import casadi
import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError
from mbrl.models.dynamics import Dynamics
from mbrl.models.expansion import Expansion
from mbrl.models.transition import Transition
from mbrl.symbolic.tracing import from_torch
from mbrl.system.costs import Cost, GoalCost, check_cost
from mbrl.system.spec import SystemSpec


def dynamics_function(model: Dynamics) -> casadi.Function:
    """(state, action) → the mean of the next state, with the present fit as constants.

    States are extended ones, which for a model without memory are the observations.
    """
    step = model.transition()
    return from_torch("step", lambda s, u: step(s[None], u[None]), _typical(model))


class ParametricDynamics:
    """A GP or linear model whose fit is a vector, so that a solver outlives a refit.

    Attributes:
        function: (state, action, parameters) → the mean of the next state. It has room for as many
            inducing points as the GP may ever have, and for an output for every state.
    """

    def __init__(self, model: Dynamics) -> None:
        self._memory, self._n_centres = model.memory, getattr(model.regressor, "inducing", 0)
        parts, space = self._parts(model), model.transition().space

        def step(state: Tensor, action: Tensor, parameters: Tensor) -> Tensor:
            pieces = parameters.split([part.numel() for part in parts])
            carry, effect, *rest = map(Tensor.view_as, pieces, parts)
            return Transition(carry, effect, space, Expansion(*rest))(state[None], action[None])

        examples = {**_typical(model), "parameters": self.parameters(model)}
        self.function = from_torch("step", step, examples)

    def parameters(self, model: Dynamics) -> Array:
        """The vector for this fit of the model."""
        return torch.cat([part.ravel() for part in self._parts(model)]).numpy()

    def _parts(self, model: Dynamics) -> list[Tensor]:
        step = model.transition()
        if not isinstance(f := step.function, Expansion):
            raise InputError(
                "Only a GP with the default kernel or a linear model has a fit of fixed size. "
                "Use `dynamics_function`."
            )
        if model.memory != self._memory or f.rbf_weights.shape[-1] > self._n_centres:
            raise InputError(
                "This fit has another memory, or more inducing points, than the function was made "
                "for. Make a new one, and give `Dynamics` a `memory` so that refits keep it."
            )
        o, b = model.spec.n_states, self._n_centres
        given, k = len(f.origin) - len(f.signs), len(model.spec.velocities)
        padded = Expansion(
            origin=_pad(f.origin, given + k),
            inverse_lengthscale=_pad(f.inverse_lengthscale, o, given + k),
            centres=_pad(f.centres, o, b, given + k),
            frequencies=_pad(f.frequencies, o, 0, given + k),
            phases=_pad(f.phases, o),
            offset=_pad(f.offset, o),
            slopes=_pad(f.slopes, 1, o, given + k),
            rbf_weights=_pad(f.rbf_weights, 1, o, b),
            fourier_weights=_pad(f.fourier_weights, 1, o),
            signs=_pad(f.signs, k, given),
        )
        return [step.carry, _pad(step.effect, len(step.effect), o), *dataclasses.astuple(padded)]


def cost_function(cost: Cost, spec: SystemSpec | None = None) -> casadi.Function:
    """(state, action, target) → a built-in cost, where `cost.target` is the present goal.

    A torch cost of your own needs `spec`, and gives (state, action) → cost.
    """
    if isinstance(cost, GoalCost):
        spec = cost.spec
    if spec is None:
        raise InputError("A cost of your own needs the spec too: cost_function(cost, spec).")
    check_cost(cost, spec)
    examples = {"state": np.linspace(0.3, 0.7, spec.n_states), "action": spec.actuators.middle}
    if not isinstance(cost, GoalCost):
        return from_torch("cost", lambda x, u: cost(x[None, None], u[None, None]), examples)
    centred, n = cost.with_goal(dict.fromkeys(cost.goal, 0.0)), spec.n_states

    def value(state: Tensor, action: Tensor, target: Tensor) -> Tensor:
        return centred(state - target[:n], action - target[n:])

    return from_torch("cost", value, {**examples, "target": cost.target})


def _typical(model: Dynamics) -> dict[str, Array]:
    return {"state": model.fitted.origin, "action": model.spec.actuators.middle}


def _pad(tensor: Tensor, *sizes: int) -> Tensor:
    """With zeros added, until the first axes have these sizes."""
    padded = tensor.new_zeros((*sizes, *tensor.shape[len(sizes) :]))
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded
