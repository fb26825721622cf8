from .adjustment import PolicyAdjustment as PolicyAdjustment
from .exporting import export_c as export_c
from .loading import load as load
from .mpc import MPC as MPC
from .mpc import MPCLearner as MPCLearner
from .mpc import SafetyFilter as SafetyFilter
from .pilco import PILCO as PILCO
from .servoing import VisualServo as VisualServo
