"""Reading camera frames: what can be converted safely is, and the rest is refused."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mbrl.core.errors import InputError
from mbrl.system.episode import Episode

SIDE = 128  # frames are resized to about the area of this square [pixels]
BLANK = 8  # [grey levels] between the darkest and the brightest patch
MULTIPLE = 16  # of each side, so that a network's strides divide it


def as_frame(what: str, frame: Any) -> np.ndarray:
    """A frame as (height, width, 3) uint8, from RGB, RGBA or grey, in uint8 or floats in [0, 1].

    A frame with a NaN or an infinity in it comes back blank.
    """
    array = np.asarray(frame)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or min(array.shape[:2]) < 8:
        raise InputError(
            f"{what} must have shape (height, width, 3), with 1 or 4 channels allowed too and at "
            f"least 8 pixels a side, not {np.shape(frame)}."
        )
    if np.issubdtype(array.dtype, np.floating):
        array = _from_floats(what, array)
    if array.dtype != np.uint8:
        raise InputError(
            f"{what} has dtype {array.dtype}, whose white level can't be known. "
            "Give uint8, or floats in [0, 1]."
        )
    if array.shape[2] == 3 and array.flags.c_contiguous:
        return array
    # By channel: whatever reads a view such as bgr[..., ::-1] pixel by pixel is ten times slower.
    return np.stack([array[..., channel % array.shape[2]] for channel in range(3)], axis=2)


def image_and_goal(observation: Any) -> tuple[Any, Any]:
    if not isinstance(observation, Mapping) or not {"image", "goal"} <= observation.keys():
        raise InputError('A servoing observation must be a dict {"image": ..., "goal": ...}.')
    return observation["image"], observation["goal"]


def working_size(aspect: float) -> tuple[int, int]:
    """The (height, width) to which frames of this width-to-height ratio are resized."""
    height, width = (MULTIPLE * max(1, round(SIDE * aspect**p / MULTIPLE)) for p in (-0.5, 0.5))
    return height, width


def check_aspect(what: str, frame: np.ndarray, aspect: float) -> None:
    """Refuse a frame whose ratio of width to height isn't about `aspect`."""
    height, width = frame.shape[:2]
    if abs(width / height / aspect - 1) > 0.03:
        raise InputError(
            f"{what} is {width} wide and {height} high, in other proportions than the frames so "
            f"far ({aspect:.3g} to 1). It shows another field of view: crop it, or learn anew."
        )


def fit_frame(what: str, frame: Any, aspect: float) -> np.ndarray:
    """A frame at the working size. It must have the proportions `aspect`."""
    check_aspect(what, array := as_frame(what, frame), aspect)
    size = working_size(aspect)
    if size == array.shape[:2]:
        return array
    return np.asarray(Image.fromarray(reduced(array)).resize(size[::-1], Image.Resampling.BILINEAR))


def at_size(what: str, frame: Any, size: Sequence[int]) -> np.ndarray:
    """A copy of a frame, averaged down to this (height, width), whose proportions it must have."""
    check_aspect(what, array := as_frame(what, frame), size[1] / size[0])
    if array.shape[:2] == tuple(size):
        return array.copy()
    return np.array(Image.fromarray(array).resize((size[1], size[0]), Image.Resampling.BOX))


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """A frame averaged down to 32 × 32, in floats from 0 to 255. That removes most noise."""
    return np.asarray(Image.fromarray(frame).resize((32, 32), Image.Resampling.BOX), dtype=float)


def is_blank(frame: np.ndarray) -> bool:
    """Whether a frame, or its thumbnail, is all one colour but for noise."""
    small = frame if frame.dtype == float else thumbnail(frame)
    return bool(np.ptp(small.reshape(-1, 3).T.copy(), axis=1).max() < BLANK)


def reduced(frame: np.ndarray, side: int = SIDE) -> np.ndarray:
    """Averaged over the largest whole blocks of pixels that leave both sides at least `side`."""
    factor = min(frame.shape[:2]) // side
    return np.asarray(Image.fromarray(frame).reduce(factor)) if factor > 1 else frame


def shrink_observation(observation: Any) -> dict[str, np.ndarray]:
    """A copy without the detail that `fit_frame` would drop. An episode of that takes gigabytes."""
    frames = zip(("image", "goal"), image_and_goal(observation), strict=True)
    return {key: reduced(as_frame(f"The {key}", frame)).copy() for key, frame in frames}


def shrink_episode(episode: Episode) -> Episode:
    """The same of a whole episode, with a constant goal held once."""
    parts = pack(episode)
    for key in "images", "goals":
        parts[key] = np.array([reduced(as_frame("A frame", frame)) for frame in parts[key]])
    return unpack(**parts)


def pack(episode: Episode) -> dict[str, Any]:
    """An episode's parts, for saving, with one row for the goal if it never changes."""
    images, goals = image_and_goal(episode.observations)
    goals = goals[:1].copy() if all(np.array_equal(goal, goals[0]) for goal in goals) else goals
    rest = {name: getattr(episode, name) for name in ("actions", "rewards", "terminated")}
    return {"images": images, "goals": goals, **rest}


def unpack(images: np.ndarray, goals: np.ndarray, **rest: Any) -> Episode:
    episode = Episode({"image": images}, **rest)
    episode.observations["goal"] = np.broadcast_to(goals, (len(images), *goals.shape[1:]))
    return episode


def _from_floats(what: str, array: np.ndarray) -> np.ndarray:
    low, high = array.min(), array.max()
    if not np.isfinite([low, high]).all():
        return np.zeros(array.shape, np.uint8)
    if low < 0 or high > 1:
        raise InputError(
            f"{what} holds floats from {low:.3g} to {high:.3g}. Give floats in [0, 1], or uint8."
        )
    return np.rint(levels := 255 * array, out=levels).astype(np.uint8)
