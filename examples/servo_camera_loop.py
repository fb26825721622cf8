"""A servo in your own camera loop: NumPy frames in, velocities out, and no gymnasium.

It needs the extra `vision`.
"""

import numpy as np
import scipy.ndimage

import mbrl
from controllers import VisualServo


class Gimbal:
    """Replace this with your hardware. Its camera is mounted askew, and it obeys a frame late."""

    def __init__(self):
        blobs = scipy.ndimage.gaussian_filter(
            np.random.default_rng(0).random((400, 400, 3)), (4, 4, 0)
        )
        self.scene = np.uint8(blobs > 0.5) * 200
        self.position, self.queued = np.array([150.0, 140.0]), np.zeros(2)

    def grab(self):
        """An RGB frame, (height, width, 3) uint8."""
        top, left = self.position.round().astype(int)
        return self.scene[top : top + 96, left : left + 128]

    def move(self, velocity):
        """Send the pan and tilt velocities, and wait for the next frame."""
        self.position += np.array([[0.1, 0.2], [0.2, -0.1]]) @ self.queued
        self.queued = velocity


gimbal = Gimbal()
goal = gimbal.grab()
servo = VisualServo(actions={"pan": (-30, 30), "tilt": (-30, 30)})  # [deg/s]

# The explorer finds out by itself how hard to drive each axis, and stays near its start.
explorer, seen, sent = servo.explorer, [{"image": gimbal.grab(), "goal": goal}], []
for _ in range(150):
    sent.append(explorer(seen[-1]))
    gimbal.move(sent[-1])
    seen.append({"image": gimbal.grab(), "goal": goal})
policy = servo.learn_dynamics(mbrl.Episode(seen, sent)).policy

for _ in range(5):  # knock it off target
    gimbal.move(np.array([20.0, -10.0]))
gimbal.move(np.zeros(2))

for step in range(50):
    gimbal.move(policy({"image": gimbal.grab(), "goal": goal}))
    print(f"Step {step}: {policy.status.reason}")
    if policy.status.state != "tracking":
        break
gimbal.move(np.zeros(2))
