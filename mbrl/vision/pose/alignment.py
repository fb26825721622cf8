"""How the object has moved since the demonstration, measured against one keyframe."""

from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher
from mbrl.vision.matching.robust import robust_fit, with_noise
from mbrl.vision.matching.warps import similarity, warped
from mbrl.vision.pose.camera import HandCamera, turning
from mbrl.vision.pose.keyframes import Keyframe
from mbrl.vision.pose.network import CELL, CELLS, SIDE, PoseNetwork, RelativePose

WINDOW = 80  # the side of the view in which the object is followed [pixels]
SAME_YAW = 0.4  # by which the yaw may differ from the guess, and be the same one [rad]
GAIN = 0.6  # the share of each correction that is taken, which averages several frames
SUPPORT = 0.4  # what it adds to a match if every patch is recognised
ZOOM = 2  # of the close-up on which patches refine the pose
NETWORK_ERROR = np.array([1.0, 1.0, 0.04, 0.04])  # in shift [pixels of that], log zoom and turn


@dataclass(frozen=True)
class Displacement:
    """Takes a place p of the demonstration to R(yaw) p + shift, in this episode's frame."""

    yaw: float
    shift: Array

    def __call__(self, place: Array) -> Array:
        """Of a point (3,) or a pose (4, 4)."""
        move = np.eye(4)
        move[:3, :3], move[:3, 3] = turning(self.yaw), self.shift
        return move @ place if place.ndim == 2 else move[:3] @ np.append(place, 1)

    @classmethod
    def taking(cls, point: Array, to: Array, yaw: float) -> "Displacement":
        return cls(yaw, to - turning(yaw) @ point)


Estimate = tuple[Displacement, float]
"""A displacement, and how well the object matches there."""


class Landmark:
    """A keyframe's object, ready to be sought."""

    def __init__(self, key: Keyframe, camera: HandCamera, network: PoseNetwork) -> None:
        self.key, self.camera = key, camera
        self.template = network.template(key.goal(self.camera))
        self._same_yaw = abs(self.template.turns) < SAME_YAW
        own = self._view(key.frame, key.hand, Displacement(0.0, np.zeros(3)), 1, WINDOW)
        self._bias = self.template.locate(own, self._same_yaw)
        mask = np.kron(self.template.mask > 0.5, np.ones((ZOOM, ZOOM)))
        self._matcher = Matcher(key.goal(self.camera, ZOOM), Features("pixels"), mask)
        self._matcher.prepare()  # or the first use would stall a step, with the hand moving

    def find(self, frame: np.ndarray, hand: Array, middle: Array, width: float) -> Estimate:
        """The best place in a square of that `width` [m] round `middle` (3,)."""
        side = CELL * (CELLS + int(np.ceil(width / self.key.pitch / CELL)))
        view = self.camera.from_above(frame, hand, middle, 0, self.key.pitch, side)
        return self._moved(self.template.locate(view), hand, middle, 0)

    def follow(self, frame: np.ndarray, hand: Array, guess: Displacement) -> Estimate:
        """Correct a guess, by the network alone."""
        return self._corrected(guess, self._relative_pose(frame, hand, guess, self._same_yaw), hand)

    def refine(self, frame: np.ndarray, hand: Array, guess: Displacement) -> Estimate:
        """The same from near the keyframe's pose, refined by patches, which add to the match."""
        return self._corrected(guess, self._with_patches(frame, hand, guess, self._same_yaw), hand)

    def other_yaw(self, frame: np.ndarray, hand: Array, guess: Displacement) -> Estimate:
        """The best that `refine` finds at any other yaw."""
        seen = self._with_patches(frame, hand, guess, ~self._same_yaw)
        return self._moved(seen, hand, guess(self.key.centre), guess.yaw)

    def _view(
        self, frame: np.ndarray, hand: Array, guess: Displacement, zoom: int, side: int
    ) -> np.ndarray:
        """What would be the keyframe's goal, if the guess were right."""
        middle = guess(self.key.centre)
        return self.camera.from_above(frame, hand, middle, guess.yaw, self.key.pitch / zoom, side)

    def _relative_pose(
        self, frame: np.ndarray, hand: Array, guess: Displacement, among: np.ndarray
    ) -> RelativePose:
        """The network's, less the error that it makes on the keyframe itself."""
        seen = self.template.locate(self._view(frame, hand, guess, 1, WINDOW), among)
        bias = self._bias
        return RelativePose(
            seen.shift - bias.shift, seen.turn - bias.turn, seen.zoom / bias.zoom, seen.match
        )

    def _with_patches(
        self, frame: np.ndarray, hand: Array, guess: Displacement, among: np.ndarray
    ) -> RelativePose:
        """What the patches leave open, as on a plain object, stays as the network has it."""
        seen = self._relative_pose(frame, hand, guess, among)
        close = self._view(frame, hand, guess, ZOOM, SIDE * ZOOM)
        middle = np.full(2, (len(close) - 1) / 2)
        warp = similarity(middle, seen.turn, seen.zoom, ZOOM * seen.shift)
        found, fit = self._matcher.refine(close, warp), np.zeros(4)
        if found.found:
            expected = warped(warp, found.points)
            x, y = (expected - middle - ZOOM * seen.shift).T
            design = np.transpose([[x**0, 0 * x, x, -y], [0 * x, x**0, y, x]], (2, 0, 1))
            information = with_noise(found.information, 0.2)
            fit = robust_fit(design, found.seen - expected, information, NETWORK_ERROR**-2).x
        shift, zoom = seen.shift + fit[:2] / ZOOM, seen.zoom * np.exp(fit[2])
        return RelativePose(shift, seen.turn + fit[3], zoom, seen.match + SUPPORT * found.support)

    def _corrected(self, guess: Displacement, seen: RelativePose, hand: Array) -> Estimate:
        part = RelativePose(GAIN * seen.shift, GAIN * seen.turn, seen.zoom, seen.match)
        return self._moved(part, hand, guess(self.key.centre), guess.yaw, seen.zoom**GAIN)

    def _moved(
        self, seen: RelativePose, hand: Array, middle: Array, yaw: float, zoom: float = 1.0
    ) -> Estimate:
        """From a pose in a view round `middle`. What looks larger is nearer, along its ray."""
        eye = (hand @ self.camera.mount)[:3, 3]
        place = middle + turning(yaw)[:, :2] @ seen.shift * self.key.pitch
        moved = Displacement.taking(self.key.centre, eye + (place - eye) / zoom, yaw + seen.turn)
        return moved, seen.match
