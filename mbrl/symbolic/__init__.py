"""Models, costs and policies outside torch: as CasADi functions, and as C."""

from mbrl.symbolic.forms import ParametricDynamics, cost_function, dynamics_function

__all__ = ["ParametricDynamics", "cost_function", "dynamics_function"]
