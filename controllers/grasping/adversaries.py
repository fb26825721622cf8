"""Who pushes a held object, and which way."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from controllers.grasping.network import GraspNetwork
from mbrl.core.errors import Array, InputError
from mbrl.learner.window import Window

PUSHES = {
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "away": (0, -1, 0),
    "towards": (0, 1, 0),
    "up": (0, 0, -1),
    "down": (0, 0, 1),
}
"""Directions in the hand's frame: along the fingers' pads, across them, and out of the hand."""

_DIRECTIONS = np.array([*PUSHES.values()], float)
MIRRORED = [0, 1, 2, 3, 4, 5], [1, 0, 2, 3, 4, 5], [0, 1, 3, 2, 4, 5], [1, 0, 3, 2, 4, 5]
ADVERSARIES = "none", "random", "learned", "person"
EXPLORATION = 0.3
SPARED = "no push"
KEYS = {name: name for name in ("left", "right", "up", "down")}
KEYS |= {"a": "away", "t": "towards", " ": SPARED}

Adversary = Callable[[Any, Array], str | None]
"""From the observation and the grasp (3,), to the name of a push, or None."""


def push_name(push: Array) -> str:
    """The nearest of `PUSHES` to a force (3,), or "" for none."""
    return [*PUSHES][np.argmax(_DIRECTIONS @ push)] if push.any() else ""


def learned_push(network: GraspNetwork, crop: Tensor, seed: int) -> str:
    """Drawn in proportion to its chance of success, or with the chance `EXPLORATION` evenly.

    An adversary that always takes its best push misses the others, and is overfitted to.
    """
    chances = network.logits(crop[None])[0].cpu().double().sigmoid().numpy()
    shares = (1 - EXPLORATION) * chances / chances.sum() + EXPLORATION / len(PUSHES)
    return str(np.random.default_rng(seed).choice([*PUSHES], p=shares))


def persons_push(window: Window | None) -> str | None:
    if window is None:
        raise InputError("A person pushes through a window: call `learn` on mbrl.Window(env).")
    name = window.choose("Push the object out of the hand.", KEYS)
    return None if name == SPARED else name
