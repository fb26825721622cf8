"""The state of a pushing scene, estimated frame by frame."""

from typing import Any

import numpy as np

from mbrl.core.errors import Array
from mbrl.vision.frames import at_size, is_blank
from mbrl.vision.objects.contact import OBJECT, ROBOT_STEP, ContactDynamics
from mbrl.vision.objects.detection import Blob, Detections, associate
from mbrl.vision.objects.segmentation import Segmenter

UNSEEN = 8  # [steps] for which the model stands in for something out of sight


class Lost(Exception):
    """A frame doesn't show what it must."""


class Scene:
    """Follows the robot and the objects, and pairs those with a goal image's.

    Attributes:
        states: (k, 8), of the robot with each object, as `ContactDynamics` takes them. Until an
            object is seen, one is taken to lie in the middle.
        goals: (k,) where the goal image has each.
        missing: whether any of the goal's objects is out of sight.
        blind: whether the last frame was of no use at all.
        repeats: how many frames in a row were the same as the one before.
    """

    def __init__(self, segmenter: Segmenter, model: ContactDynamics) -> None:
        self.segmenter, self.model = segmenter, model
        self.reset()

    def reset(self) -> None:
        self.states, self.goals = np.zeros((0, 8), complex), np.zeros(0, complex)
        self.missing, self.blind, self.repeats, self._flaw = False, False, 0, ""
        self._goal: Detections | None = None
        self._wanted: list[Blob] = []
        self._blobs: list[Blob] = []
        self._frame, self._action, self._unseen = np.zeros(0), np.zeros(0), 0

    def aim(self, goal: Any) -> None:
        """Take a goal image. If it is of no use, `see` says so."""
        try:
            self._goal = self._look("goal", goal)[1]
            self._wanted = self._goal.objects()
            self._flaw = "" if self._wanted else "the goal shows no object"
        except Lost as error:
            self._flaw = str(error)

    def applied(self, action: Array) -> None:
        """Note the action (m,) that follows the last frame, as shares of its range."""
        self._action = action

    def see(self, image: Any) -> None:
        """Update the state. If this raises `Lost`, what is known of the objects stays as it was."""
        self.blind = True
        frame, sight = self._look("image", image)
        self.blind = False
        if not self._blobs:
            guess = np.r_[sight.row(None)[0], complex(*self.model.area.mean(0)), np.zeros(6)]
            guesses = self.model.states(guess[None])
            self.states = guesses[np.isfinite(guesses).all(1)]
        if self._flaw:
            raise Lost(self._flaw)
        blobs, goals, known = self._blobs, self.goals, self.states
        if len(blobs) < max(len(self._wanted), 1):
            found = sight.objects()
            if len(paired := associate(self._wanted or found, found)) > len(blobs):
                blobs, known = [blob for _, blob in paired], known[:0]
                goals = np.array([(self._goal or sight).whole(*pair).place for pair in paired])
        if not blobs:
            raise Lost("no object is in sight")
        seen = [sight.follow(blob, blobs) for blob in blobs]
        now = self.model.states(np.pad([sight.row(blob) for blob in seen], [(0, 0), (0, 2)]))
        if (unseen := np.isnan(now)).any():
            if not len(known) or self._unseen >= UNSEEN:
                raise Lost(f"{'the robot' if all(seen) else 'an object'} is out of sight")
            expected = self.model.step(known, np.tile(self._action, (len(known), 1))).states
            now = np.where(unseen, expected, now)
        if len(known):
            now[:, ROBOT_STEP:] = (now - known)[:, : OBJECT + 1] * [self.model.tip is not None, 1]
        self.states, self.goals, self._unseen = now, goals, (self._unseen + 1) * bool(unseen.any())
        self._blobs = [new or old for new, old in zip(seen, blobs, strict=True)]
        self.missing = sum(bool(blob and blob.visible) for blob in seen) < len(self._wanted)
        self._frame, self.repeats = frame, (self.repeats + 1) * np.array_equal(frame, self._frame)

    def _look(self, what: str, image: Any) -> tuple[np.ndarray, Detections]:
        frame = at_size(f"The {what}", image, self.segmenter.threshold.shape)
        if is_blank(frame):
            raise Lost(f"the {what} is blank or not finite")
        if (sight := Detections(self.segmenter, frame)).unfamiliar:
            raise Lost(f"the {what} has another background than play had; has the camera moved?")
        return frame, sight
