"""Visual servoing with learned feature dynamics and fitted Q-iteration."""

from controllers.servoing.learner import VisualServo
from controllers.servoing.policy import ServoPolicy, ServoStatus

__all__ = ["ServoPolicy", "ServoStatus", "VisualServo"]
