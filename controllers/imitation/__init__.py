"""A task from one demonstration: find its view of the object again, and replay the rest."""

from controllers.imitation.demonstration import Demonstration
from controllers.imitation.policy import ImitationPolicy, ImitationStatus
from mbrl.vision.pose.camera import HandCamera
from mbrl.vision.pose.network import PoseNetwork
from mbrl.vision.pose.training import train_pose_network

__all__ = [
    "Demonstration",
    "HandCamera",
    "ImitationPolicy",
    "ImitationStatus",
    "PoseNetwork",
    "train_pose_network",
]
