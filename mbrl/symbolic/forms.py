"""Models and costs as CasADi functions, for a solver of your own."""

import casadi
import numpy as np
from torch import Tensor

from mbrl.core.errors import Array, InputError
from mbrl.core.tracing import from_torch
from mbrl.models.dynamics import Dynamics
from mbrl.system.costs import Cost, GoalCost, check_cost
from mbrl.system.spec import SystemSpec


def dynamics_function(model: Dynamics) -> casadi.Function:
    """(state, action) → the mean of the next state, with the present fit as constants.

    States are extended ones, which for a model without memory are the observations.
    """
    step = model.transition()
    return from_torch("step", lambda s, u: step(s[None], u[None]), typical_inputs(model))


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


def typical_inputs(model: Dynamics) -> dict[str, Array]:
    return {"state": model.fitted.origin, "action": model.spec.actuators.middle}
