"""Visual servoing with learned feature dynamics and fitted Q-iteration."""

from controllers.servoing.learner import VisualServo
from controllers.servoing.policy import ServoPolicy, ServoStatus
from mbrl.vision.features import Features

__all__ = ["Features", "ServoPolicy", "ServoStatus", "VisualServo"]
