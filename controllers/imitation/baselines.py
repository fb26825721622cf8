"""What the pose network is measured against: plain replay, and a servo by itself."""

from typing import Any

import numpy as np

from controllers.imitation.demonstration import Demonstration
from controllers.imitation.policy import ImitationStatus
from mbrl.core.errors import Array, check_names

PATIENCE = 4.0  # for each keyframe [s]


class Replay:
    """Sends the recorded actions (T, m), and never looks."""

    def __init__(self, actions: Array) -> None:
        self.actions = actions
        self.reset()

    def reset(self) -> None:
        self.status, self._time = ImitationStatus(state="replaying"), 0

    def __call__(self, observation: Any) -> Array:
        self._time = min(self._time + 1, len(self.actions))
        if self._time == len(self.actions):
            self.status = ImitationStatus(halt=True, state="done")
        return self.actions[self._time - 1]


class KeyframeServo:
    """Gives a servo each keyframe in turn, with a box round the object, and then replays.

    While the servo doesn't find the first, the hand turns on the spot, for one full turn.

    Args:
        servo: a policy on {"image", "goal"}, with `look_at(box)` and a `status.state` that says
            "converged" or "lost". Its actions are some of the hand's, by name.
    """

    _waited: float  # for this keyframe [s]

    def __init__(self, demonstration: Demonstration, servo: Any) -> None:
        self.demonstration, self.servo = demonstration, servo
        names = demonstration.hand.actuators.names
        check_names("the servo's actions", servo.actuators.names, names)
        self._driven = [names.index(name) for name in servo.actuators.names]
        self._boxes = [_box(demonstration.mask(key)) for key in demonstration.keyframes]
        self._replay = Replay(demonstration.replay)
        self.reset()

    def reset(self) -> None:
        self._replay.reset()
        self._turned = 0.0
        self._seek(0)

    def __call__(self, observation: Any) -> Array:
        keyframes, hand = self.demonstration.keyframes, self.demonstration.hand
        if self._number == len(keyframes):
            action = self._replay(observation)
            self.status = self._replay.status
            return action
        key, self._waited = keyframes[self._number], self._waited + hand.dt
        action = hand.action(np.zeros(6), self.demonstration.actions[key.step])
        action[self._driven] = self.servo({"image": observation["image"], "goal": key.frame})
        if self.servo.status.state == "lost" and not self._number and self._turned < 2 * np.pi:
            action = hand.action(np.r_[np.zeros(5), 1], action)
            self._turned, self._waited = self._turned + hand.steps(action)[5], 0.0
        elif self.servo.status.state == "lost":
            self.status = ImitationStatus(False, "lost", True, "lost", self._number)
        elif self.servo.status.state == "converged" or self._waited > PATIENCE:
            self._seek(self._number + 1)
        return action

    def _seek(self, number: int) -> None:
        self._number, self._waited = number, 0.0
        self.status = ImitationStatus(state="aligning", keyframe=number)
        if number < len(self._boxes):
            self.servo.look_at(self._boxes[number])


def _box(mask: np.ndarray) -> Array:
    """(left, top, right, bottom), as shares of the image."""
    pixels = np.argwhere(mask)[:, ::-1]
    return np.ravel(np.divide([pixels.min(0), pixels.max(0) + 1], mask.shape[::-1]))
