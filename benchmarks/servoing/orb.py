"""Classical image-based servoing on ORB points, for a six-axis camera.

It is given what the learned servo must find out: the lens, the mounting, the actions' units, and
the depth of the scene's middle. Reference: Chaumette and Hutchinson, "Visual Servo Control,
Part I", 2006.
"""

import numpy as np

from mbrl.core.errors import import_extra


class OrbServo:
    """Matches the goal's points in each frame, keeps those on one homography, and steps by L⁺e.

    Args:
        fov: vertical [deg].
        twists: (6, m) the camera's motion in its own frame, for a unit of each action [m, rad].
        zoom: by which the frames are enlarged, since ORB's patches are too large for them.
    """

    def __init__(self, space, fov, depth, twists, gain=0.2, zoom=4, damping=0.003):
        self.cv2, self.space, self.twists = import_extra("cv2", "bench"), space, twists
        self.fov, self.depth, self.gain, self.zoom, self.damping = fov, depth, gain, zoom, damping
        self.orb = self.cv2.ORB_create(500, 1.2, 4, fastThreshold=7)
        self.matcher = self.cv2.BFMatcher(self.cv2.NORM_HAMMING, crossCheck=True)
        self.reset()

    def reset(self):
        self.goal = None

    def __call__(self, observation):
        self.goal = self.goal or self.detect(observation["goal"])
        (wanted, before), (now, after) = self.goal, self.detect(observation["image"])
        pairs = [] if before is None or after is None else self.matcher.match(before, after)
        if len(pairs) < 8:
            return np.zeros(self.space.shape)
        wanted, now = wanted[[m.queryIdx for m in pairs]], now[[m.trainIdx for m in pairs]]
        _, agree = self.cv2.findHomography(wanted, now, self.cv2.RANSAC, 0.02)
        if agree is None or agree.sum() < 8:
            return np.zeros(self.space.shape)
        wanted, now = wanted[agree[:, 0] > 0], now[agree[:, 0] > 0]
        slope = (self.interaction(wanted) + self.interaction(now)) @ self.twists / 2
        curvature = slope.T @ slope
        damped = curvature + self.damping * np.diag(curvature.diagonal())
        action = self.gain * np.linalg.solve(damped, slope.T @ np.ravel(wanted - now))
        return action / max(1, *abs(action) / self.space.high)

    def interaction(self, points):
        (x, y), near = points.T, np.full(len(points), 1 / self.depth)
        across = [-near, 0 * x, x * near, x * y, -1 - x * x, y]
        down = [0 * x, -near, y * near, 1 + y * y, -x * y, -x]
        return np.moveaxis([across, down], 2, 0).reshape(-1, 6)

    def detect(self, frame):
        """Points (n, 2) on the plane one metre from the camera, and their descriptors."""
        grey = self.cv2.cvtColor(frame, self.cv2.COLOR_RGB2GRAY)
        grey = self.cv2.resize(grey, None, fx=self.zoom, fy=self.zoom)
        found, descriptors = self.orb.detectAndCompute(grey, None)
        focal = len(grey) / 2 / np.tan(np.radians(self.fov / 2))
        points = np.reshape([point.pt for point in found], (-1, 2))
        return (points - np.subtract(grey.shape[::-1], 1) / 2) / focal, descriptors


def camera_twists(env):
    """The `twists` of an environment, measured on its true camera in small steps."""
    columns = []
    for action in np.diag(0.05 * env.action_space.high):
        before = env.camera
        env.step(action)
        turn = before.rotation.T @ env.camera.rotation
        spin = (turn - turn.T)[[2, 0, 1], [1, 2, 0]] / 2
        columns.append(np.r_[before.locate(env.camera.position), spin] / action.max())
    return np.transpose(columns)
