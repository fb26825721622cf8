"""A briefly trained network and one demonstration, which the tests share."""

import functools
from collections import deque

import gymnasium as gym

from controllers.imitation import Demonstration, train_pose_network
from mbrl.envs.bullet.demonstrator import demonstrate
from mbrl.envs.bullet.table_task import AXES, TableTask

LIMITS = {name: (-reach, reach) for name, reach in AXES.items()}
MOUNT = {"mount_position": (0.02, 0.07, -0.1), "mount_rotation": (8, 8, 100), "fov": 65}


class Late(gym.ObservationWrapper):
    """A camera that is wider than high, and a step late."""

    def reset(self, **options):
        self.frames = deque(maxlen=2)
        return super().reset(**options)

    def observation(self, observation):
        self.frames.append(observation["image"][8:-8])
        return {"image": self.frames[0]}


@functools.cache
def network():
    return train_pose_network("randomisation", steps=60, progress=False)


@functools.cache
def table():
    return Late(TableTask("align", 104, distractors=2, size=144, dt=0.2, **MOUNT))


@functools.cache
def recording():
    return demonstrate(table(), 100)


@functools.cache
def demonstration():
    return Demonstration.read(recording(), network(), LIMITS, 0.2)


def reread(episode=None, actions=LIMITS, **options):
    """Read a recording without calibrating again."""
    known = {"camera": demonstration().camera, "height": demonstration().height} | options
    return Demonstration.read(episode or recording(), network(), actions, 0.2, **known)
