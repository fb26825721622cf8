"""Learning from play: pushing things about with no reward, then recreating a goal image."""

from controllers.play.learner import PlayLearner
from controllers.play.policy import PlayPolicy, PlayStatus

__all__ = ["PlayLearner", "PlayPolicy", "PlayStatus"]
