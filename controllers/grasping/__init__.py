"""Grasping from an image, learned against an adversary who pushes what is held."""

from controllers.grasping.evaluation import evaluate_grasps
from controllers.grasping.learner import GraspLearner
from controllers.grasping.network import PUSHES
from controllers.grasping.policy import GraspPolicy

__all__ = ["PUSHES", "GraspLearner", "GraspPolicy", "evaluate_grasps"]
