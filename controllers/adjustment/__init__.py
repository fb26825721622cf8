"""Policy adjustment: move a working behaviour to a different robot in a few trials."""

from controllers.adjustment.feasibility import Feasibility
from controllers.adjustment.learner import PolicyAdjustment
from controllers.adjustment.policy import AdjustedPolicy

__all__ = ["AdjustedPolicy", "Feasibility", "PolicyAdjustment"]
