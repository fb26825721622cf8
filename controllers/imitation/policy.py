"""The policy: search the table, follow the keyframes down to the object, and replay."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from controllers.imitation.demonstration import Demonstration, image_of
from mbrl.core.errors import Array, InputError, as_positive
from mbrl.policies.base import Policy, Status
from mbrl.vision.frames import check_aspect, is_blank
from mbrl.vision.pose.alignment import SAME_YAW, Displacement, Landmark
from mbrl.vision.pose.hand import Odometry

PLAUSIBLE, LIKELY, CERTAIN = 0.55, 0.75, 0.85  # matches that earn a look, a visit, a descent
HYSTERESIS = 0.03  # by which another yaw must match better, to replace the one that is held
TILE = 140  # the widest square that one step searches [pixels of the network]
TOLERANCE = 0.003, np.radians(0.7)  # at the last keyframe [camera heights, rad]
PASSING = 12  # times as much at the others
NEAR = 0.08, 0.2  # from where patches refine the pose
QUICKEST = 0.15  # the time constant of the motion, with a prompt camera [s]
PATIENCE = 1.5  # without sight of the object, or without progress [s]
# By how much the object may seem higher or lower: than it was, and than from the first keyframe.
LEEWAY = 0.2, 0.07  # [camera heights]

State = Literal["searching", "aligning", "replaying", "done", "lost", "stalled"]
Steps = Generator[Array, None, Any]


@dataclass(frozen=True)
class ImitationStatus(Status):
    """The states "done", "lost" and "stalled" are final, and halt. `reason` starts with the state.

    "done" means that the view was reached and the motion sent. Nothing checks what that achieved.

    Attributes:
        keyframe: the number of the one that is sought.
        match: how like it the object looks: up to 1, and 0.4 more where patches confirm it.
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
    """

    status: ImitationStatus

    def __init__(self, demonstration: Demonstration, area: float = 0.36) -> None:
        if not isinstance(demonstration, Demonstration):
            raise InputError("Read the episode first: Demonstration.read(episode, network, ...).")
        super().__init__(demonstration.hand.actuators)
        self.demonstration, self.area = demonstration, as_positive("area", area)
        self.hand, self.camera = demonstration.hand, demonstration.camera
        self._landmarks = [
            Landmark(key, self.camera, demonstration.network) for key in demonstration.keyframes
        ]
        self._gain = min(self.hand.dt / (QUICKEST + max(self.camera.delay, 0)), 0.7)
        self._patience = max(round(PATIENCE / self.hand.dt), 4)  # [steps]
        self.reset()

    def reset(self) -> None:
        self.status = self._status = ImitationStatus(reason="searching")
        self._guess, self._level = Displacement(0.0, np.zeros(3)), 0.0
        self._path = Odometry()
        self._sent: Array | None = None
        self._tool = self.demonstration.actions[0]
        self._frame, self._unusable = np.zeros(0), 0
        self._task = self._run()

    def decide(self, observation: Any) -> Array:
        frame, last = image_of(observation), self._frame
        height, width, _ = self._landmarks[0].key.frame.shape
        check_aspect("The image", frame, width / height)
        if self._sent is not None:
            self._path.append(self.hand.steps(self._sent))
        self._frame = frame
        try:
            wait = self._status.state in ("searching", "aligning") and self._must_wait(frame, last)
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

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts its episode afresh, since a generator can't be copied."""
        return type(self), (self.demonstration, self.area)

    def _run(self) -> Steps:
        """The whole task. Each `yield` sends an action, and returns with a new frame there."""
        if not ((yield from self._find(closely=False)) or (yield from self._find(closely=True))):
            raise _Stop("lost", "nothing on the table looks like the object")
        self._level = self._guess.shift[2]
        for number in range(1, len(self._landmarks)):
            if not (yield from self._align(number)):
                raise _Stop("lost", "the object is hidden or gone")
        self._report("replaying")
        for action in self.demonstration.replay:
            self._tool = action
            yield action
        raise _Stop("done")

    def _find(self, *, closely: bool) -> Steps:
        """Search, and visit the likeliest places. Returns whether the object was at one."""
        for candidate in (yield from self._search(closely)):
            self._guess = candidate
            if (yield from self._verify()):
                return True
        return False

    def _search(self, closely: bool) -> Steps:
        """Look at each tile of the area, and return the likely displacements, the best first.

        The hand moves until a tile is in view. Or `closely`, until it is in the middle of the
        view, where no finger hides it.
        """
        landmark = self._landmarks[0]
        key, found = landmark.key, []
        height = self._range(key.hand)
        count = int(np.ceil(self.area / min(TILE * key.pitch, 0.6 * height / self.camera.focal)))
        width, vantage = self.area / count, np.eye(4)
        vantage[2, 3] = key.hand[2, 3]
        ahead = self.camera.on_plane(np.zeros(2), vantage, key.centre[2])
        corners = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) * width / 2
        for row, column in np.ndindex(count, count):
            place = np.array([row, count - 1 - column if row % 2 else column]) + 0.5
            middle = np.r_[width * place - self.area / 2, key.centre[2]]
            vantage[:2, 3] = (middle - ahead)[:2]
            while not self._is_within(vantage, self._seen_from(), np.multiply(NEAR, [height, 1])):
                if not closely and self._shows(middle + corners):
                    break
                yield self._towards(vantage)
            found.append(landmark.find(self._frame, self._seen_from(), middle, width))
            self._report("searching", match=max(match for _, match in found))
            yield self._still()
        found.sort(key=lambda candidate: -candidate[1])
        count, least = (3, PLAUSIBLE) if closely else (1, LIKELY)
        return [displacement for displacement, match in found[:count] if match > least]

    def _verify(self) -> Steps:
        """Go to the first keyframe, and try other yaws too. Returns whether it is the object."""
        for _ in range(3):
            there, match = (yield from self._align(0)), self._status.match
            yield self._still()
            other, better = self._landmarks[0].other_yaw(
                self._frame, self._seen_from(), self._guess
            )
            turn = (other.yaw - self._guess.yaw + np.pi) % (2 * np.pi) - np.pi
            yield self._still()
            if abs(turn) < SAME_YAW or better < max(match + HYSTERESIS, PLAUSIBLE):
                return there
            self._guess = other
        raise _Stop("lost", "the object's yaw is in doubt")

    def _align(self, number: int) -> Steps:
        """Servo to a keyframe. Returns whether the object proved to be where it seemed."""
        landmark, first = self._landmarks[number], number == 0
        key, last = landmark.key, landmark is self._landmarks[-1]
        unseen, waited, arrived, nearest = 0, 0, 0, np.inf
        units = np.array([self._range(key.hand), 1])
        tolerance = units * TOLERANCE * (1 if last else PASSING)
        leeway = LEEWAY[not first] * self._range(self._landmarks[0].key.hand)
        self._tool = self.demonstration.actions[key.step]
        while waited <= self._patience:
            pose = self._seen_from()
            near = self._is_within(self._guess(key.hand), pose, units * NEAR)
            refined = near and (first or last)
            look = landmark.refine if refined else landmark.follow
            seen, match = look(self._frame, pose, self._guess)
            possible = abs(seen.shift[2] - self._level) < leeway
            self._report("aligning", keyframe=number, match=match)
            if sighted := possible and match > (CERTAIN if refined else PLAUSIBLE):
                self._guess, unseen = seen, 0
            elif near or not first:  # on the way to the first, the object may well leave the view
                if (unseen := unseen + 1) > self._patience // (3 if first else 1):
                    return False
                self._report("aligning", "the object isn't recognised")
                if not first:
                    yield self._still()
                    continue

            goal = self._guess(key.hand)
            close = near and sighted and self._is_within(goal, pose, tolerance)
            if (arrived := arrived + 1 if close else 0) > last:  # the last needs two frames
                return True
            left = self.hand.seconds(self._step(pose, goal))
            nearest, waited = (left, 0) if left < 0.9 * nearest else (nearest, waited + 1)
            yield self._towards(goal)
        raise _Stop("stalled", "the hand gets no nearer to the demonstration's view")

    def _must_wait(self, frame: np.ndarray, last: np.ndarray) -> bool:
        """Whether to wait for a better frame. A live camera's differ, once the hand has moved."""
        moved = not np.allclose(self._seen_from(), self._seen_from(1), atol=1e-3)
        blank, stale = is_blank(frame), np.array_equal(frame, last) and (moved or self._unusable)
        self._unusable = self._unusable + 1 if blank or stale else 0
        if self._unusable > self._patience:
            why = "are blank" if blank else "repeat, as from a frozen camera or a blocked arm"
            raise _Stop("stalled", f"the images {why}")
        return self._unusable > 0

    def _seen_from(self, earlier: int = 0) -> Array:
        """The hand's pose when the frame was taken."""
        return self._path.at(len(self._path.twists) - earlier - self.camera.delay / self.hand.dt)

    def _shows(self, points: Array) -> bool:
        pixels = self.camera.project(points, self._seen_from()) * len(self._frame)
        return bool((abs(pixels) < 0.45 * np.array(self._frame.shape[1::-1])).all())

    def _range(self, pose: Array) -> float:
        """The camera's height over the object, from that pose of the demonstration [m]."""
        return float(self._landmarks[0].key.centre[2] - (pose @ self.camera.mount)[2, 3])

    def _is_within(self, goal: Array, pose: Array, tolerance: Array) -> bool:
        """`tolerance` (2,) is a distance and an angle."""
        errors = np.linalg.norm(self.hand.between(pose, goal).reshape(2, 3), axis=1)
        return bool((errors < tolerance).all())

    def _towards(self, goal: Array) -> Array:
        return self.hand.action(self._gain * self._step(self._path.poses[-1], goal), self._tool)

    def _step(self, pose: Array, goal: Array) -> Array:
        """Up high, it turns the long way round rather than wind the wrist past a half turn."""
        step = self.hand.between(pose, goal)
        wound = sum(twist[5] for twist in self._path.twists)
        wound += self.hand.between(self._path.poses[-1], pose)[5] + step[5]
        if abs(wound) > np.pi + SAME_YAW and not self._status.keyframe:
            step[5] -= np.sign(wound) * 2 * np.pi
        return step

    def _still(self) -> Array:
        return self.hand.action(np.zeros(6), self._tool)

    def _report(self, state: State, why: str = "", **news: Any) -> None:
        self._status = self._describe(state, why, **news)

    def _describe(self, state: State, why: str = "", **news: Any) -> ImitationStatus:
        reason, final = f"{state}: {why}" if why else state, state in ("done", "lost", "stalled")
        return replace(self._status, ok=not why, reason=reason, halt=final, state=state, **news)
