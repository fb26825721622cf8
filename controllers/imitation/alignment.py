"""How the object has moved since the demonstration, measured against one keyframe."""

from dataclasses import dataclass

import numpy as np

from controllers.imitation.demonstration import Demonstration, Keyframe
from mbrl.core.errors import Array
from mbrl.vision.features import Features
from mbrl.vision.hand_camera import turning
from mbrl.vision.matching import Matcher
from mbrl.vision.pose import CELL, CELLS, SIDE, Sighting
from mbrl.vision.robust import robust_fit, widened
from mbrl.vision.warps import similarity, warped

WINDOW = 88  # the side of the view in which the object is followed [pixels]
LOYALTY = 0.03  # by which another yaw must match better, to replace the one that is held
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


class Landmark:
    """A keyframe's object, ready to be sought."""

    def __init__(self, demonstration: Demonstration, key: Keyframe) -> None:
        self.key, self.camera = key, demonstration.camera
        self.template = demonstration.network.template(key.goal(self.camera))
        mask = np.kron(self.template.mask > 0.5, np.ones((ZOOM, ZOOM)))
        self._matcher = Matcher(key.goal(self.camera, ZOOM), Features("pixels"), mask)

    def find(
        self, frame: np.ndarray, hand: Array, middle: Array, width: float
    ) -> tuple[Displacement, float]:
        """The best place in a square of that `width` [m] round `middle` (3,), and its match."""
        side = CELL * (CELLS + int(np.ceil(width / self.key.pitch / CELL)))
        view = self.camera.from_above(frame, hand, middle, 0, self.key.pitch, side)
        seen = self.template.locate(view)
        return self._moved(seen, hand, middle, 0, 0), seen.match

    def follow(
        self, frame: np.ndarray, hand: Array, guess: Displacement, gain: float, *, finely: bool
    ) -> tuple[Displacement, float]:
        """Correct a guess by the share `gain` of its error. Patches refine it if `finely`."""
        middle, pitch = guess(self.key.centre), self.key.pitch
        view = self.camera.from_above(frame, hand, middle, guess.yaw, pitch, WINDOW)
        seen = self.template.locate(view, LOYALTY * (abs(self.template.turns) < 0.4)[:, None, None])
        if abs(seen.turn) > 0.5:  # halfway between two yaws is neither
            return self._moved(seen, hand, middle, guess.yaw, 0), seen.match
        if finely:
            close = self.camera.from_above(
                frame, hand, middle, guess.yaw, pitch / ZOOM, SIDE * ZOOM
            )
            seen = self._refined(seen, close)
        part = Sighting(gain * seen.shift, gain * seen.turn, seen.zoom, seen.match)
        return self._moved(part, hand, middle, guess.yaw, gain), seen.match

    def _refined(self, seen: Sighting, close: np.ndarray) -> Sighting:
        """What the patches leave open, as on a plain object, stays as the network has it."""
        middle = np.full(2, (len(close) - 1) / 2)
        guess = similarity(middle, seen.turn, seen.zoom, ZOOM * seen.shift)
        found = self._matcher.refine(close, guess)
        if not found.found:
            return seen
        expected = warped(guess, found.points)
        x, y = (expected - middle - ZOOM * seen.shift).T
        design = np.array([[x * 0 + 1, x * 0, x, -y], [x * 0, x * 0 + 1, y, x]]).transpose(2, 0, 1)
        information = widened(found.information, 0.2)
        fit = robust_fit(design, found.seen - expected, information, NETWORK_ERROR**-2).x
        return Sighting(
            seen.shift + fit[:2] / ZOOM, seen.turn + fit[3], seen.zoom * np.exp(fit[2]), seen.match
        )

    def _moved(
        self, seen: Sighting, hand: Array, middle: Array, yaw: float, trust: float
    ) -> Displacement:
        """From a sighting in a view round `middle`. What looks larger is nearer, along its ray."""
        eye = (hand @ self.camera.mount)[:3, 3]
        place = middle + turning(yaw)[:, :2] @ seen.shift * self.key.pitch
        place = eye + (place - eye) / seen.zoom**trust
        return Displacement.taking(self.key.centre, place, yaw + seen.turn)
