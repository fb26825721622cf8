"""Models, costs and policies outside torch: as CasADi functions, and as C."""

from mbrl.symbolic import missions  # noqa: F401 (it registers a rule)
from mbrl.symbolic.forms import cost_function, dynamics_function
from mbrl.symbolic.parametric import ParametricDynamics

__all__ = ["ParametricDynamics", "cost_function", "dynamics_function"]
