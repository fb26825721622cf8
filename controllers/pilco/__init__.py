"""PILCO: learn the dynamics from a few trials, and a policy through them."""

from controllers.pilco.learner import PILCO

__all__ = ["PILCO"]
