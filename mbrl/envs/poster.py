"""A camera over a poster: tasks with other axes, units and frames, drawn by Pillow alone."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from mbrl.envs.base import Outcome

STEP = {"pan": 12.0, "tilt": 12.0, "zoom": 0.08, "roll": 0.1}  # at full action [pixels, log, rad]
START = {"pan": 25.0, "tilt": 25.0, "zoom": 0.15, "roll": 0.2}  # the largest error of a start
SIDE = 640


def paint(rng: np.random.Generator, side: int, shapes: int) -> Image.Image:
    canvas = Image.new("RGB", (side, side), tuple(rng.integers(60, 200, 3)))
    pen = ImageDraw.Draw(canvas)
    for x, y in rng.uniform(0, side, (shapes, 2)):
        outline = (x, y, rng.uniform(4, 22)), int(rng.integers(3, 9)), rng.uniform(0, 360)
        pen.regular_polygon(*outline, fill=tuple(rng.integers(0, 256, 3)))
    return canvas


class Poster(gym.Env):
    """Return to the goal view, or with `target` keep a moving sticker where the goal shows it.

    `info["error"]` is about the distance from the goal [pixels], and the reward is minus that.

    Args:
        axes: of pan, tilt, zoom and roll.
        limit: of every action, in units that mean nothing to the servo.
        target: the sticker's place (x, y) in the goal, as shares of the image.
        delay: the steps until an action takes effect.
        lag: the share of its last speed that the camera keeps.
    """

    def __init__(
        self,
        axes: Sequence[str] = ("pan", "tilt"),
        limit: float = 1.0,
        shape: tuple[int, int] = (96, 128),
        target: tuple[float, float] | None = None,
        steps: int = 30,
        delay: int = 0,
        lag: float = 0,
    ) -> None:
        self.action_names, self.limit, self.shape = list(axes), limit, shape
        self.target, self.steps, self.delay, self.lag = target, steps, delay, lag
        self.action_space = gym.spaces.Box(-limit, limit, (len(axes),))
        frame = gym.spaces.Box(0, 255, (*shape, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)
        self._axes = [list(STEP).index(axis) for axis in axes]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self._poster, self._sticker = paint(rng, SIDE, 700), paint(rng, 28, 6)
        self._time, self._queue = 0, [np.zeros(len(self._axes))] * self.delay
        self.pose, self._wanted, self._speed = np.zeros(4), np.zeros(4), np.zeros(len(self._axes))
        self._heading = rng.uniform(0, 2 * np.pi)
        self._goal = self.look()
        if self.target is None:
            self.pose[self._axes] = (rng.uniform(-1, 1, 4) * list(START.values()))[self._axes]
        return {"image": self.look(), "goal": self._goal.copy()}, {}

    def step(self, action: Any) -> Outcome:
        self._queue.append(np.clip(action, -self.limit, self.limit) / self.limit)
        self._speed = self.lag * self._speed + (1 - self.lag) * self._queue.pop(0)
        self.pose[self._axes] += self._speed * np.array(list(STEP.values()))[self._axes]
        self._time += 1
        if self.target is not None:
            self._heading += self.np_random.normal(0, 0.2)
            self._wanted[:2] += 2 * np.array([np.cos(self._heading), np.sin(self._heading)])
        error = float(
            np.linalg.norm((self.pose - self._wanted) * [1, 1, 50, 50])
        )  # about in pixels
        observation = {"image": self.look(), "goal": self._goal.copy()}
        return observation, -error, False, self._time >= self.steps, {"error": error}

    def look(self) -> np.ndarray:
        """What the camera sees from `pose`."""
        scene, size = self._poster, np.array(self.shape[::-1])
        if self.target is not None:
            scene = scene.copy()
            corner = SIDE / 2 + self._wanted[:2] + (np.array(self.target) - 0.5) * size - 14
            scene.paste(self._sticker, tuple(corner.round().astype(int)))
        turn = np.exp(-self.pose[2] + 1j * self.pose[3])
        linear = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
        affine = np.c_[linear, SIDE / 2 + self.pose[:2] - linear @ size / 2].ravel()
        view = scene.transform(
            tuple(size), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        noise = self.np_random.integers(-2, 3, (*self.shape, 3))
        return (np.asarray(view) + noise).clip(0, 255).astype(np.uint8)
