"""Car following without learning. All of these know the camera's calibration and the distance.

Each is built from the `info` of a reset, which holds the car's true box, and is then called with
an observation and its `info`. Only `GroundTruth` reads the later ones.
"""

import numpy as np

from mbrl.core.errors import import_extra
from mbrl.envs.bullet.street.car_following import DISTANCE, FOV, SPEED, TILT, YAW_RATE, CarFollowing

FORWARD = np.array([0, -np.sin(TILT), np.cos(TILT)])  # the drone's axes, in the camera's frame
UP = np.array([0, -np.cos(TILT), -np.sin(TILT)])
WIDTH = 2 * np.tan(np.radians(FOV / 2))  # of the image, one metre from the camera


def interaction(points):
    """How one step of each action moves image points (n, 2), as a matrix (2n, 4).

    Reference: Chaumette and Hutchinson, "Visual Servo Control, Part I", 2006.
    """
    rows = []
    for point in points:
        turn = YAW_RATE * np.cross(UP, DISTANCE * np.r_[point, 1])
        motion = np.column_stack([SPEED * np.eye(3)[0], SPEED * FORWARD, SPEED * UP, turn])
        rows.append(-CarFollowing.dt * np.c_[np.eye(2), -point] @ motion / DISTANCE)
    return np.vstack(rows)


class Blind:
    def __init__(self, info, speed=0.0):
        self.action = np.array([0, speed / SPEED, 0, 0])

    def __call__(self, observation, info):
        return self.action


class PointServo:
    """Image-based servoing: damped least squares on points, plus `lead` times the recent action.

    Args:
        axes: 4, or 2 to hold the height and the heading. Then the distance takes care of itself.
    """

    def __init__(self, info, gain=0.7, lead=0.8, axes=2):
        self.box, self.gain, self.lead, self.axes = info["box"], gain, lead, axes
        self.mean_action = np.zeros(4)

    def points(self, observation, info):
        """Where some points are and where they should be, each (n, 2) in shares of the image."""
        raise NotImplementedError

    def __call__(self, observation, info):
        now, wanted = (
            WIDTH * (np.reshape(p, (-1, 2)) - 0.5) for p in self.points(observation, info)
        )
        action = self.lead * self.mean_action
        if len(now):
            slope = interaction(now)[:, : self.axes]
            curvature = slope.T @ slope
            damped = curvature + 0.01 * np.diag(curvature.diagonal())
            action[: self.axes] += self.gain * np.linalg.solve(
                damped, slope.T @ np.ravel(wanted - now)
            )
        action = action.clip(-1, 1)
        self.mean_action += 0.2 * (action - self.mean_action)
        return action


class GroundTruth(PointServo):
    def points(self, observation, info):
        return 0.5 + info["position"][:2] / info["position"][2] / WIDTH, [0.5, 0.5]


class Orb(PointServo):
    """Matches the ORB points in the goal's box, and keeps those that agree on a shift.

    Args:
        renew: the steps after which the points are picked anew, round where the car seems to be.
    """

    def __init__(self, info, zoom=3, patch=31, renew=100, **gains):
        super().__init__(info, **gains)
        self.cv2, self.zoom, self.goal = import_extra("cv2", "bench"), zoom, None
        self.orb = self.cv2.ORB_create(400, 1.2, 3, patch, patchSize=patch, fastThreshold=7)
        self.matcher = self.cv2.BFMatcher(self.cv2.NORM_HAMMING, crossCheck=True)
        self.shift, self.renew, self.time = np.zeros(2), renew, 0

    def points(self, observation, info):
        self.goal = self.goal or self.detect(observation["goal"], self.box)
        matched, self.time = self.match(observation), self.time + 1
        if self.time % self.renew == 0:
            found, descriptors = self.detect(
                observation["image"], self.box + np.tile(self.shift, 2)
            )
            self.goal = found - self.shift, descriptors
        return matched

    def match(self, observation):
        near = self.box + np.tile(self.shift, 2) + [-0.12, -0.12, 0.12, 0.12]
        (wanted, before), (now, after) = self.goal, self.detect(observation["image"], near)
        if before is None or after is None:
            return [], []
        pairs = np.array([(m.queryIdx, m.trainIdx) for m in self.matcher.match(before, after)])
        wanted, now = wanted[pairs[:, 0]], now[pairs[:, 1]]
        agree = np.linalg.norm((now - wanted)[:, None] - (now - wanted), axis=2) < 0.03
        best = agree[agree.sum(axis=1).argmax()]
        if best.sum() < 3:
            return [], []
        self.shift = (now - wanted)[best].mean(axis=0)
        return now[best], wanted[best]

    def detect(self, frame, box):
        grey = self.cv2.cvtColor(frame, self.cv2.COLOR_RGB2GRAY)
        grey = self.cv2.resize(grey, None, fx=self.zoom, fy=self.zoom)
        left, top, right, bottom = (box.clip(0, 1) * len(grey)).round().astype(int)
        mask = np.zeros_like(grey)
        mask[top:bottom, left:right] = 255
        found, descriptors = self.orb.detectAndCompute(grey, mask)
        return (np.reshape([point.pt for point in found], (-1, 2)) + 0.5) / len(grey), descriptors


class TrackedBox(PointServo):
    """Servoes on the corners of an OpenCV tracker's box."""

    def __init__(self, info, tracker="CSRT", **gains):
        super().__init__(info, **gains)
        self.tracker = getattr(import_extra("cv2", "bench"), f"Tracker{tracker}_create")()
        self.first = None

    def points(self, observation, info):
        frame = observation["image"][..., ::-1].copy()
        if self.first is None:
            corner, end = (self.box * len(frame)).round().astype(int).reshape(2, 2)
            self.first = np.r_[corner, end - corner]
            self.tracker.init(frame, self.first.tolist())
            return [], []
        found, box = self.tracker.update(frame)
        corners = [np.cumsum(np.reshape(b, (2, 2)), axis=0) / len(frame) for b in (box, self.first)]
        return corners if found else ([], [])
