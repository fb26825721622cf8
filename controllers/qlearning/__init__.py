"""Q-learning, with a coarse-to-fine table or a network, on real and imagined steps."""

from controllers.qlearning.learner import QLearner

__all__ = ["QLearner"]
