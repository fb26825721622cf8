"""The servo itself: from a frame and a goal image to an action, and a word on how it is going."""

import dataclasses
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from controllers.servoing.goal import Goal
from controllers.servoing.law import best_efforts
from controllers.servoing.measurement import Measurement, Sensor
from controllers.servoing.methods import METHODS
from controllers.servoing.weights import Box, Weights, as_box, window
from mbrl.core.errors import Array, NotReadyError, as_array
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.frames import as_frame, image_and_goal, is_blank, thumbnail

AVERAGING = 0.2  # at which the running mean of the efforts forgets, in one step
STILL = 0.05  # an effort below this share of a typical exploring step may not show
PATIENCE = 10  # [steps] without a change of view before the servo has stalled


@dataclass(frozen=True)
class ServoStatus(Status):
    """`ok` is false when ambiguous, stalled or lost. `reason` starts with the state.

    Attributes:
        match: how well the target was recognised, up to 1.
        offset: how far to the right and down the target is from its place [image sides].
    """

    state: Literal["converged", "tracking", "ambiguous", "stalled", "lost"] = "tracking"
    match: float = 0.0
    offset: tuple[float, float] = (0.0, 0.0)


class ServoPolicy(Policy, kind="ServoPolicy"):
    """Moves a camera until {"image": ...} looks like {"goal": ...}. A new goal starts afresh."""

    status: ServoStatus
    _gram: Array | None  # Q, for the last observation
    _sent: Array  # the recent efforts, the latest first
    _unmeasured: Array  # the effort that has taken effect since the last frame that was measured

    def __init__(self, dynamics: CameraDynamics, weights: Weights, method: str) -> None:
        super().__init__(dynamics.actuators)
        self.dynamics, self.method, self._law = dynamics, method, METHODS[method].law(dynamics)
        self._unseen = 1 - np.cumsum(dynamics.response)  # of the efforts 1, 2, ... steps ago
        # A frame may repeat until an effort shows, and once more if the camera is slow.
        self._most_repeats = 1 + int(np.argmax(dynamics.response))
        self.weights = weights
        self._goal: Goal | None = None  # it outlasts `reset`
        self.reset()

    def look_at(self, box: Box) -> None:
        """Attend to this box of the goal: (left, top, right, bottom), as shares of the image."""
        cells = window(self.dynamics.pyramid, as_box(box))
        self.weights = dataclasses.replace(self.weights, cells=cells)
        self.reset()

    @torch.inference_mode()
    def prepare(self, goal: Any) -> None:
        """Do the work that needs only this goal image now, so that the first step is quicker."""
        if sensor := self._aim(goal)[1]:
            sensor.prepare()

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
        (goal, sensor), view = self._aim(goal), thumbnail(frame)
        self._gram, horizon = None, self.dynamics.horizon
        self._mean_effort += AVERAGING / horizon * (self._sent[0] - self._mean_effort)
        self._unmeasured = self._unmeasured + self.dynamics.response @ self._sent
        underway = self._unseen @ self._sent
        self._sent = np.roll(self._sent, 1, axis=0)
        if sensor is None or is_blank(view):
            raise _lost(f"the {'goal' if sensor is None else 'image'} is blank or not finite")
        seen, self._unmeasured = sensor.measure(frame, self._unmeasured), 0 * self._unmeasured
        if seen.gram is None:
            raise _lost("the target isn't in the image", seen.match)

        # The error changes by the efforts that haven't shown yet.
        ahead = np.eye(len(seen.gram))
        ahead[:-1, -1] = underway - self.weights.lead * horizon * self._mean_effort
        self._gram = ahead.T @ seen.gram @ ahead
        self._gram[:-1, :-1] += seen.penalty
        effort = best_efforts(self._gram[None], self.dynamics)[0]
        self.status = self._judge(seen, view, goal.thumbnail, effort)
        return self.actuators.resting_action + self.actuators.reach * effort

    def applied(self, action: Array) -> None:
        self._sent[0] = self.dynamics.effort(action)

    def reset(self) -> None:
        self.status = ServoStatus(reason="tracking")
        self._sensor: Sensor | None = None
        self._gram = None
        self._views: deque[Array] = deque(maxlen=PATIENCE + 1)
        self._repeats = 0
        self._mean_effort, self._unmeasured = np.zeros((2, len(self.actuators)))
        self._sent = np.zeros((len(self._unseen), len(self.actuators)))

    def state(self) -> dict[str, Any]:
        return {"dynamics": self.dynamics, "weights": self.weights, "method": self.method}

    def _aim(self, image: Any) -> tuple[Goal, Sensor | None]:
        """The goal, and its sensor unless it is blank. A new one keeps only the efforts sent."""
        image, goal = as_frame("The goal", image), self._goal
        if not (goal and goal.weights is self.weights and np.array_equal(image, goal.image)):
            goal, sent = Goal(image, self.dynamics, self.weights), self._sent
            self.reset()
            self._goal, self._sent = goal, sent
        if self._sensor is None and not goal.blank:
            self._sensor = METHODS[self.method].sensor(goal, self._law)
        return goal, self._sensor

    def _judge(self, seen: Measurement, view: Array, goal: Array, effort: Array) -> ServoStatus:
        def status(state: Any, why: str = "") -> ServoStatus:
            reason = f"{state}: {why}" if why else state
            return ServoStatus(not why, reason, False, state, seen.match, seen.offset)

        repeated = bool(self._views) and np.array_equal(view, self._views[-1])
        self._repeats = self._repeats + 1 if repeated else 0
        self._views.append(view)
        moving = status("ambiguous", seen.ambiguity) if seen.ambiguity else status("tracking")
        if seen.converged:
            there = moving if seen.ambiguity else status("converged")
            if self._repeats >= PATIENCE:  # the same small correction, for ever, would add up
                raise NoDecision(there)
            return there
        # A live camera's frames always differ, and so do a simulated one's unless it stands still.
        still = np.linalg.norm(effort / self.dynamics.typical_effort) < STILL
        if self._repeats > (PATIENCE if still else self._most_repeats):
            raise NoDecision(status("stalled", "the frames repeat, as from a frozen camera"))
        if len(self._views) > PATIENCE and not seen.ambiguity:
            change = np.square(view - self._views[0]).sum()
            if change < 0.1 * np.var(view - goal) * view.size:
                return status("stalled", "the view no longer changes")
        return moving


def _lost(why: str, match: float = 0.0) -> NoDecision:
    return NoDecision(ServoStatus(False, f"lost: {why}", state="lost", match=match))
