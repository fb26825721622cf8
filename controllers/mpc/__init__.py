"""Model predictive control: plan through the learned model at every step, inside limits."""

from controllers.mpc.controller import MPC
from controllers.mpc.learner import MPCLearner
from controllers.mpc.safety import SafetyFilter

__all__ = ["MPC", "MPCLearner", "SafetyFilter"]
