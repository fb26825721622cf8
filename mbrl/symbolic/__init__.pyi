from .forms import cost_function as cost_function
from .forms import dynamics_function as dynamics_function
from .parametric import ParametricDynamics as ParametricDynamics
