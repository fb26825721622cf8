"""One demonstration in your own control loop: NumPy frames in, velocities out.

It needs the extra `bullet`. Run `mbrl imagine` first, once, for the pose network.
"""

import numpy as np

import mbrl
from controllers import Demonstration, ImitationPolicy, load
from mbrl.envs.bullet.demonstrator import demonstrate
from mbrl.envs.bullet.table_task import TableTask

DT, NAMES = 0.1, ["x", "y", "z", "yaw", "grip"]


class Arm:
    """Replace this with your hardware. Its camera sits askew, which the policy is never told."""

    def __init__(self):
        self.table = TableTask(
            "grasp", item=6, mount_position=(-0.09, 0.02, -0.1), mount_rotation=(15, 10, 80), fov=70
        )

    def home(self, seed):
        """Go to the start, high over the table and pointing down."""
        self.frame = self.table.reset(seed=seed)[0]["image"]

    def move(self, action):
        """Send the velocities and the grip, and wait for the next frame."""
        self.frame = self.table.step(np.insert(action, 3, [0, 0]))[0]["image"]


arm = Arm()
joystick = demonstrate(arm.table, seed=0).actions[:, [0, 1, 2, 5, 6]]  # stands in for you

arm.home(seed=0)
frames = [arm.frame]
for action in joystick:
    arm.move(action)
    frames.append(arm.frame)
recording = mbrl.Episode({"image": frames}, joystick)

demonstration = Demonstration.read(recording, load("runs/pose.mbrl"), NAMES, DT)
print(demonstration)
policy = ImitationPolicy(demonstration)

arm.home(seed=1)  # the object now lies elsewhere
policy.reset()
while not policy.status.halt:
    arm.move(policy({"image": arm.frame}))
    print(policy.status.reason)
