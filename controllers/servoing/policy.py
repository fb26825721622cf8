"""The servo itself: from a frame and a goal image to an action, and a word on how it is going."""

import dataclasses
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from controllers.servoing.law import LAWS, best_efforts, free_efforts, penalized
from controllers.servoing.tracker import Sighting, Tracker
from controllers.servoing.weights import Box, Weights, as_box, window
from mbrl.core.errors import Array, NotReadyError, as_array
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.vision.dynamics import FeatureDynamics
from mbrl.vision.frames import image_and_goal, is_blank, thumbnail

AVERAGING = 0.2  # at which the running mean of the efforts forgets, in one step
CLOSE = 0.2  # converged: the correction left is below this share of a typical exploring step,
ALIKE = 0.5  # and the squared error below this share of the goal's own variance
PATIENCE = 10  # [steps] without a change of view before the servo has stalled


@dataclass(frozen=True)
class ServoStatus(Status):
    """`ok` is false when stalled or lost. `reason` starts with the state.

    Attributes:
        match: the correlation of the target with what was found, up to 1.
        offset: how far to the right and down the target is from its place [image sides].
    """

    state: Literal["converged", "tracking", "stalled", "lost"] = "tracking"
    match: float = 0.0
    offset: tuple[float, float] = (0.0, 0.0)


class ServoPolicy(Policy, kind="ServoPolicy"):
    """Moves a camera until {"image": ...} looks like {"goal": ...}. A new goal starts afresh."""

    status: ServoStatus
    _gram: Array | None  # Q, for the last observation
    _sent: Array  # the recent efforts, the latest first

    def __init__(self, dynamics: FeatureDynamics, weights: Weights, method: str) -> None:
        super().__init__(dynamics.actuators)
        self.dynamics, self.method, self._law = dynamics, method, LAWS[method](dynamics)
        self._unseen = 1 - np.cumsum(dynamics.response)  # of the efforts 1, 2, ... steps ago
        self._horizon = 1 + self._unseen.sum()  # [steps] until an effort shows, on average
        # A frame may repeat until an effort shows, and once more if the camera is slow.
        self._most_repeats = 1 + int(np.argmax(dynamics.response))
        self._use(weights)

    def look_at(self, box: Box) -> None:
        """Attend to this box of the goal: (left, top, right, bottom), as shares of the image."""
        cells = window(self.dynamics.pyramid, as_box(box))
        self._use(dataclasses.replace(self.weights, cells=cells))

    def q(self, action: Any) -> float:
        """The Q-value of an action (m,), for the last observation. The servo sent its minimum."""
        if self._gram is None:
            raise NotReadyError("There is no Q-function until the servo has seen its target.")
        effort = self.dynamics.effort(as_array("The action", action, (len(self.actuators),)))
        return float(np.r_[effort, 1] @ self._gram @ np.r_[effort, 1])

    @torch.inference_mode()
    def decide(self, observation: Any) -> Array:
        image, goal = image_and_goal(observation)
        frame = self.dynamics.read("The image", image)
        tracker, view = self._tracker_for(goal), thumbnail(frame)
        self._gram = None
        self._mean_effort += AVERAGING / self._horizon * (self._sent[0] - self._mean_effort)
        underway = self._unseen @ self._sent
        self._sent = np.roll(self._sent, 1, axis=0)
        if tracker is None or is_blank(view):
            raise _lost(f"the {'goal' if tracker is None else 'image'} is blank or not finite")
        seen = tracker.locate(self.dynamics.pyramid.encode(frame))
        if not seen.found:
            raise _lost("the target isn't in the image", seen.score)

        terms = self._law.terms(seen, self._used)
        gram = ((terms * self._spread[:, None]) @ terms.mT).sum(0).double().numpy()
        penalties = self._law.penalties(gram, self.weights.penalties)
        # e changes by the efforts that haven't shown yet, and by what the target is expected to do.
        ahead = np.eye(len(gram))
        ahead[:-1, -1] = underway - self.weights.lead * self._horizon * self._mean_effort
        self._gram = penalized(ahead.T @ gram @ ahead, penalties)
        effort = best_efforts(self._gram[None], self.dynamics)[0]
        self.status = self._judge(seen, view, penalized(gram, penalties))
        return self.actuators.resting_action + self.actuators.reach * effort

    def applied(self, action: Array) -> None:
        self._sent[0] = self.dynamics.effort(action)

    def reset(self) -> None:
        self.status = ServoStatus(reason="tracking")
        self._goal: np.ndarray | None = None
        self._tracker: Tracker | None = None
        self._gram = None
        self._views: deque[Array] = deque(maxlen=PATIENCE + 1)
        self._repeats = 0
        self._mean_effort = np.zeros(len(self.actuators))
        self._sent = np.zeros((len(self._unseen), len(self.actuators)))

    def state(self) -> dict[str, Any]:
        return {"dynamics": self.dynamics, "weights": self.weights, "method": self.method}

    def _use(self, weights: Weights) -> None:
        spread = weights.spread(self.dynamics.pyramid)
        self.weights, self._used = weights, spread.any(1).nonzero()[:, 0]
        self._spread = spread[self._used]
        self.reset()

    def _tracker_for(self, goal: Any) -> Tracker | None:
        if self._goal is None or not np.array_equal(goal, self._goal):
            frame, pyramid = self.dynamics.read("The goal", goal), self.dynamics.pyramid
            self.reset()
            self._goal, self._goal_view = np.array(goal), thumbnail(frame)
            if not is_blank(frame):
                maps = pyramid.encode(frame)
                self._tracker = Tracker(maps, self.weights)
                centred = pyramid.stack(maps - maps.mean((0, 1)))[self._used]
                self._variance = float((self._spread * centred.square()).sum())
        return self._tracker

    def _judge(self, seen: Sighting, view: Array, gram: Array) -> ServoStatus:
        down, right = (seen.shift / seen.maps.shape[:2]).tolist()

        def status(state: Any, why: str = "") -> ServoStatus:
            return ServoStatus(not why, state + why, False, state, seen.score, (right, down))

        repeated = bool(self._views) and np.array_equal(view, self._views[-1])
        self._repeats = self._repeats + 1 if repeated else 0
        self._views.append(view)
        steps_left = np.linalg.norm(free_efforts(gram) / self.dynamics.typical_effort)
        if steps_left < CLOSE and gram[-1, -1] < ALIKE * self._variance:
            if self._repeats >= PATIENCE:  # the same small correction, for ever, would add up
                raise NoDecision(status("converged"))
            return status("converged")
        if self._repeats > self._most_repeats:  # a live camera's frames always differ
            raise NoDecision(status("stalled", ": the frames repeat, as from a frozen camera"))
        if len(self._views) > PATIENCE:
            change = np.square(view - self._views[0]).sum()
            if change < 0.1 * np.var(view - self._goal_view) * view.size:
                return status("stalled", ": the view no longer changes")
        return status("tracking")


def _lost(why: str, match: float = 0.0) -> NoDecision:
    return NoDecision(ServoStatus(False, f"lost: {why}", state="lost", match=match))
