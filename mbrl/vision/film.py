"""Filming a policy at work, in captioned panels side by side."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from mbrl.pictures import caption, side_by_side
from mbrl.vision.frames import as_frame

WIDTH = 224  # of a panel [pixels]

Views = Mapping[str, Any]
"""Frames or Pillow images of any size, by their captions."""


class Filming(gym.Wrapper):
    """Before each step, adds to `frames` the `views` of the observation that was just acted on."""

    def __init__(self, env: gym.Env, views: Callable[[Any], Views]) -> None:
        super().__init__(env)
        self.views = views
        self.frames: list[np.ndarray] = []

    def reset(self, **options: Any) -> Any:
        self._observation, info = self.env.reset(**options)
        return self._observation, info

    def step(self, action: Any) -> Any:
        self.frames.append(panels(self.views(self._observation)))
        self._observation, *rest = self.env.step(action)
        return self._observation, *rest


def panels(views: Views) -> np.ndarray:
    """One RGB frame with the views in a row. All get the height of the last."""
    height = enlarged([*views.values()][-1]).height
    row = [[caption(np.asarray(enlarged(view, height)), text)] for text, view in views.items()]
    return side_by_side(row)[0]


def enlarged(frame: Any, height: int | None = None) -> Image.Image:
    """A frame at the width of a panel, or else at this height, to draw on."""
    image = Image.fromarray(as_frame("A frame", frame))
    scale = WIDTH / image.width if height is None else height / image.height
    size = round(scale * image.width), round(scale * image.height)
    return image.resize(size, Image.Resampling.BILINEAR)


def spotlight(frame: Any, light: np.ndarray) -> np.ndarray:
    """A frame that is dimmed where `light` (height, width) falls from 1 to 0."""
    return (np.asarray(frame) * (0.25 + 0.75 * light[..., None])).astype(np.uint8)
