"""Models, costs and policies outside torch: as CasADi functions, and as C."""

from mbrl.symbolic.forms import cost_function, dynamics_function
from mbrl.symbolic.parametric import ParametricDynamics

__all__ = ["ParametricDynamics", "cost_function", "dynamics_function"]
