"""The policy: search the table, follow the keyframes down to the object, and replay."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from controllers.imitation.alignment import Displacement, Landmark
from controllers.imitation.demonstration import Demonstration, image_of
from mbrl.core.errors import Array, InputError, as_positive
from mbrl.policies.base import Policy, Status
from mbrl.vision.frames import is_blank
from mbrl.vision.hand_camera import Path

PLAUSIBLE, CERTAIN = 0.6, 0.8  # matches that earn a closer look, and a descent
TILE = 140  # the widest square that one step searches [pixels of the network]
TOLERANCE = 0.004, np.radians(0.7)  # at the last keyframe [camera heights, rad]
PASSING = 12  # times as much at the others
QUICKEST = 0.15  # the time constant of the motion, with a prompt camera [s]
PATIENCE = 1.5  # without sight of the object, or without progress [s]
LEEWAY = 0.2  # by which the table may be nearer or further than it was [camera heights]

State = Literal["searching", "aligning", "replaying", "done", "lost", "stalled"]
Steps = Generator[Array, None, Any]


@dataclass(frozen=True)
class ImitationStatus(Status):
    """The states "done", "lost" and "stalled" are final, and halt. `reason` starts with the state.

    "done" means that the view was reached and the motion sent. Nothing checks what that achieved.

    Attributes:
        keyframe: the number of the one that is sought.
        match: how like it the object looks, up to 1.
    """

    state: State = "searching"
    keyframe: int = 0
    match: float = 0.0


class _Stop(Exception):
    """Ends the task, with a final state and its cause."""


class ImitationPolicy(Policy, kind="ImitationPolicy"):
    """Repeats a demonstration on its object, wherever that now lies and however it is turned.

    The hand must start as it did then: at about that height, and pointing straight down. Its
    observations are {"image": ...}. A stop zeroes the velocities, and leaves the gripper as it is.

    Args:
        area: the side of the square under the hand's start, in which the object may be [m].

    Attributes:
        displacement: the object's, since the demonstration, once it is found.
    """

    status: ImitationStatus

    def __init__(self, demonstration: Demonstration, area: float = 0.36) -> None:
        if not isinstance(demonstration, Demonstration):
            raise InputError("Read the episode first: Demonstration.read(episode, network, ...).")
        super().__init__(demonstration.hand.actuators)
        self.demonstration, self.area = demonstration, as_positive("area", area)
        self.hand, self.camera = demonstration.hand, demonstration.camera
        self._landmarks = [Landmark(demonstration, key) for key in demonstration.keyframes]
        self._gain = min(self.hand.dt / (QUICKEST + max(self.camera.delay, 0)), 0.7)
        self._patience = max(round(PATIENCE / self.hand.dt), 4)  # [steps]
        self.reset()

    def reset(self) -> None:
        self.status = self._status = ImitationStatus(reason="searching")
        self.displacement: Displacement | None = None
        self.path, self._sent = Path(), None
        self._tool = self.demonstration.actions[0]
        self._frame, self._useless = np.zeros(0), 0
        self._task = self._run()

    def decide(self, observation: Any) -> Array:
        frame, last = image_of(observation), self._frame
        if not np.isclose(
            *(f.shape[1] / len(f) for f in (frame, self._landmarks[0].key.frame)), 0.02
        ):
            raise InputError(
                f"The image has shape {frame.shape[:2]}, in other proportions than the "
                "demonstration's. Use the same camera, with the same field of view."
            )
        if self._sent is not None:
            self.path.append(self.hand.steps(self._sent))
        self._frame = frame
        try:
            wait = self._status.state in ("searching", "aligning") and self._blind(frame, last)
            action = self._still() if wait or self._status.halt else next(self._task)
        except _Stop as stop:
            self._report(*stop.args)
            action, wait = self._still(), False
        self.status = self._status
        if wait:
            self.status = self._describe(self.status.state, "waiting for a new image")
        return action

    def applied(self, action: Array) -> None:
        self._sent = action

    def state(self) -> dict[str, Any]:
        return {"demonstration": self.demonstration, "area": self.area}

    def _run(self) -> Steps:
        """The whole task. Each `yield` sends an action, and returns with a new frame there."""
        if not ((yield from self._find(closely=False)) or (yield from self._find(closely=True))):
            raise _Stop("lost", "nothing on the table looks like the object")
        for number in range(1, len(self._landmarks)):
            yield from self._align(number)
        self._report("replaying")
        for action in self.demonstration.replay:
            self._tool = action
            yield action
        raise _Stop("done")

    def _find(self, *, closely: bool) -> Steps:
        """Search, and visit the likeliest places. Returns whether the object was at one."""
        for candidate in (yield from self._search(closely)):
            self.displacement = candidate
            if (yield from self._align(0)):
                return True
        self.displacement = None
        return False

    def _search(self, closely: bool) -> Steps:
        """Look at each tile of the area, and return the likely displacements, the best first.

        The hand moves until a tile is in view. Or `closely`, until it is in the middle of the
        view, where no finger hides it.
        """
        landmark = self._landmarks[0]
        key, found = landmark.key, []
        height = key.centre[2] - (key.hand @ self.camera.mount)[2, 3]
        count = int(np.ceil(self.area / min(TILE * key.pitch, 0.6 * height / self.camera.focal)))
        width, vantage = self.area / count, np.eye(4)
        vantage[2, 3] = key.hand[2, 3]
        ahead = self.camera.on_plane(np.zeros(2), vantage, key.centre[2])
        corners = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) * width / 2
        for row, column in np.ndindex(count, count):
            place = np.array([row, count - 1 - column if row % 2 else column]) + 0.5
            middle = np.r_[width * place - self.area / 2, key.centre[2]]
            vantage[:2, 3] = (middle - ahead)[:2]
            while self._seconds_to(vantage, self._seen_from()) > 0.1:
                if not closely and self._shows(middle + corners):
                    break
                yield self._towards(vantage)
            found.append(landmark.find(self._frame, self._seen_from(), middle, width))
            self._report("searching", match=max(match for _, match in found))
            yield self._still()
        found.sort(key=lambda candidate: -candidate[1])
        count, least = (3, PLAUSIBLE) if closely else (1, CERTAIN)
        return [displacement for displacement, match in found[:count] if match > least]

    def _align(self, number: int) -> Steps:
        """Servo to a keyframe. For the first, returns whether the object proved to be there."""
        landmark, last = self._landmarks[number], number == len(self._landmarks) - 1
        key, unseen, waited, arrived, nearest = landmark.key, 0, 0, 0, np.inf
        height = key.centre[2] - (key.hand @ self.camera.mount)[2, 3]
        leeway = LEEWAY * (key.centre[2] - self.camera.position[2])
        tolerance = np.multiply(TOLERANCE, [height, 1]) * (1 if last else PASSING)
        self._tool = self.demonstration.actions[key.step]
        assert self.displacement is not None
        for _ in range(20 * self._patience):
            pose, before = self._seen_from(), self.displacement
            near = self._seconds_to(before(key.hand), pose) < 0.1
            seen, match = landmark.follow(self._frame, pose, before, 0.6, finely=last and near)
            # On the way to the first keyframe, the object may leave the view or look different.
            sighted = match > (CERTAIN if near or number else PLAUSIBLE)
            unseen = 0 if sighted or not (near or number) else unseen + 1
            self._report("aligning", keyframe=number, match=match)
            if unseen > self._patience // (1 if number else 3):
                if not number:
                    return False
                raise _Stop("lost", "the object is hidden or gone")
            if unseen and number:
                self._report("aligning", "the object isn't seen")
                yield self._still()
                continue
            if sighted and (near or number or abs(seen.yaw - before.yaw) < 0.5):
                self.displacement = seen
            if abs(self.displacement.shift[2]) > leeway:
                raise _Stop("stalled", "the object isn't at the height that it was")

            goal = self.displacement(key.hand)
            errors = np.linalg.norm(self.hand.between(pose, goal).reshape(2, 3), axis=1)
            arrived = arrived + 1 if near and sighted and (errors < tolerance).all() else 0
            if arrived > last:
                return True
            left = self._seconds_to(goal, pose)
            if left < 0.9 * nearest or abs(self.displacement.yaw - before.yaw) > 0.5:
                nearest, waited = left, 0
            if (waited := waited + 1) > self._patience:
                break
            yield self._towards(goal)
        raise _Stop("stalled", "the hand gets no nearer to the demonstration's view")

    def _blind(self, frame: np.ndarray, last: np.ndarray) -> bool:
        """Whether to wait for a better frame. A live camera's differ, once the hand has moved."""
        moved = not np.allclose(self._seen_from(), self._seen_from(1), atol=1e-3)
        stale = np.array_equal(frame, last) and (moved or self._useless > 0)
        self._useless = self._useless + 1 if stale or is_blank(frame) else 0
        if self._useless > self._patience:
            why = "repeat, as from a frozen camera or a blocked arm" if stale else "are blank"
            raise _Stop("stalled", f"the images {why}")
        return self._useless > 0

    def _seen_from(self, earlier: int = 0) -> Array:
        """The hand's pose when the frame was taken."""
        return self.path.at(len(self.path.twists) - earlier - self.camera.delay / self.hand.dt)

    def _shows(self, points: Array) -> bool:
        pixels = self.camera.project(points, self._seen_from())
        return bool(
            (abs(pixels) < 0.45 * np.array(self._frame.shape[1::-1]) / len(self._frame)).all()
        )

    def _seconds_to(self, goal: Array, pose: Array) -> float:
        return self.hand.seconds(self.hand.between(pose, goal))

    def _towards(self, goal: Array) -> Array:
        return self.hand.action(
            self._gain * self.hand.between(self.path.poses[-1], goal), self._tool
        )

    def _still(self) -> Array:
        return self.hand.action(np.zeros(6), self._tool)

    def _report(self, state: State, why: str = "", **news: Any) -> None:
        self._status = self._describe(state, why, **news)

    def _describe(self, state: State, why: str = "", **news: Any) -> ImitationStatus:
        known = {"keyframe": self._status.keyframe, "match": self._status.match} | news
        final = state in ("done", "lost", "stalled")
        return ImitationStatus(not why, f"{state}: {why}" if why else state, final, state, **known)
