"""Exploring an unknown camera robot, in steps of a size that its model can follow."""

from collections.abc import Generator, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from controllers.servoing.policy import ServoPolicy
from controllers.servoing.weights import LOCKED
from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.learner.interaction import run_episode
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.policies.explorer import Explorer
from mbrl.system.actuators import Actuators
from mbrl.system.episode import Episode
from mbrl.vision.dynamics.latency import MOST_DELAY
from mbrl.vision.frames import (
    as_frame,
    image_and_goal,
    is_blank,
    shrink_episode,
    shrink_observation,
    thumbnail,
)

SMALLEST = 1 / 128  # the first effort tried on each axis
MOTION = 0.85  # what a typical step of one axis should move the image [cells of a thumbnail]
MOMENTUM, PULL = 0.3, 0.2  # of the walk: towards its last step, and back towards its start
WALK_SPREAD = 1.11  # of that walk's steps, for noise of spread 1
MOST_REPEATS = 2 * MOST_DELAY + 6  # of a frame: a rest, the latency, and the faintest probes
EPISODE, BATCH = 50, 400  # [steps] between resets, and between updates of the model


def explore(
    env: gym.Env, actuators: Actuators, steps: int, rng: np.random.Generator
) -> Iterator[list[Episode]]:
    """Excite the plant for `steps` steps in all, and hand over the episodes a few at a time."""
    policy, done = ExcitationPolicy(actuators, int(rng.integers(2**31))), 0
    while done < steps:
        batch: list[Episode] = []
        while done < steps and sum(map(len, batch)) < BATCH:
            report("Exploring for the feature dynamics", done / steps)
            seed, length = int(rng.integers(2**31)), min(EPISODE, steps - done)
            episode = run_episode(env, policy, seed=seed, steps=length, keep=shrink_observation)
            batch.append(shrink_episode(episode))
            done += len(batch[-1])
        yield batch


class ServoExplorer(Explorer, kind="Jitter"):
    """A servo with noise on its unlocked actions, of `scale` times a typical exploring step."""

    _arguments = "policy", "scale", "seed"

    def __init__(self, policy: ServoPolicy, scale: float, seed: int) -> None:
        super().__init__(policy, scale, seed)
        self.scale, free = scale, policy.weights.penalties != LOCKED
        self.size = scale * policy.dynamics.typical_effort * free


class ExcitationPolicy(Policy, kind="Wanderer"):
    """Finds an amplitude for each axis, then takes a mean-reverting random walk from its start.

    Each axis is moved to and fro, gently at first and then twice as hard, until the image moves
    by about 2% of its width in a step. So the limits' units and size don't matter.

    Args:
        sizes: (m,) the efforts found before, as shares of half of each range.
    """

    _view: Array | None
    _frame: np.ndarray | None
    _repeats: int
    _step: Array
    _place: Array

    def __init__(self, actuators: Actuators, seed: int, sizes: Array | None = None) -> None:
        super().__init__(actuators)
        self.seed, self.sizes = seed, sizes
        self._rng = np.random.default_rng(seed)
        self._motions: list[float] = []
        self.reset()

    def decide(self, observation: Any) -> Array:
        frame = as_frame("The image", image_and_goal(observation)[0])
        if is_blank(frame):
            raise NoDecision(Status(False, "lost: the image is blank", halt=True))
        repeated = self._frame is not None and np.array_equal(frame, self._frame)
        self._frame, self._repeats = np.array(frame), self._repeats + 1 if repeated else 0
        if self._repeats > MOST_REPEATS:
            raise NoDecision(Status(False, "the frames repeat, as from a frozen camera", halt=True))
        if self.sizes is None:
            before, self._view = self._view, thumbnail(frame)
            if before is not None:  # after a reset, the last probe is simply repeated
                self._motions.append(_squared_motion(before, self._view))
            probe = _probe(len(self.actuators))  # replayed, since a generator can't be copied
            effort = next(probe)
            try:
                for motion in self._motions:
                    effort = probe.send(motion)
            except StopIteration as found:
                self.sizes = found.value
        if self.sizes is not None:
            noise = self._rng.standard_normal(len(self.actuators)) / WALK_SPREAD
            self._step = MOMENTUM * self._step - PULL * self._place + noise
            self._place = self._place + self._step
            effort = self.sizes * self._step
        return self.actuators.resting_action + self.actuators.reach * effort

    def reset(self) -> None:
        super().reset()
        self._view = self._frame = None
        self._repeats = 0
        self._step = self._place = np.zeros(len(self.actuators))

    def state(self) -> dict[str, Any]:
        return {"actuators": self.actuators, "seed": self.seed, "sizes": self.sizes}


def _probe(axes: int) -> Generator[Array, float, Array]:
    """Yields efforts, is sent the squared motion that each caused, and returns the sizes."""
    sizes = np.zeros(axes)
    for axis, direction in enumerate(np.eye(axes)):
        for _ in range(MOST_DELAY + 1):  # in the end it is noise, and whatever moves by itself
            resting = yield 0 * direction
        size, motion = SMALLEST / 2, 0.0
        while motion < 0.7 * MOTION and size < 0.5:
            size *= 2
            there = yield size * direction
            back = yield -size * direction
            motion = np.sqrt(max((there + back) / 2 - resting, 1e-12))
        sizes[axis] = np.clip(size * MOTION / motion, size / 2, 0.6)
    return sizes


def _squared_motion(before: Array, after: Array) -> float:
    """The change of an image, as a share of what sliding it by one cell would change."""
    slide = np.mean([np.square(np.diff(before, axis=axis)).mean() for axis in (0, 1)])
    return float(np.square(after - before).mean() / slide)
