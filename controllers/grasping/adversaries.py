"""Who pushes a held object, and which way."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from controllers.grasping.network import GraspNetwork
from mbrl.core.errors import Array

PUSHES = {
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "away": (0, -1, 0),
    "towards": (0, 1, 0),
    "up": (0, 0, -1),
    "down": (0, 0, 1),
}
"""Directions in the hand's frame: along the fingers' pads, across them, and out of the hand."""

MIRRORED = [0, 1, 2, 3, 4, 5], [1, 0, 2, 3, 4, 5], [0, 1, 3, 2, 4, 5], [1, 0, 3, 2, 4, 5]
ADVERSARIES = "none", "random", "learned", "person"
EXPLORATION = 0.3

Adversary = Callable[[Any, Array], str | None]
"""From the observation and the grasp (3,), to the name of a push, or None."""


def push_name(push: Array) -> str:
    """The nearest of `PUSHES` to a force (3,), or "" for none."""
    return max(PUSHES, key=lambda name: push @ PUSHES[name]) if push.any() else ""


def learned_push(network: GraspNetwork, crop: Tensor, seed: int) -> str:
    """Drawn in proportion to its chance of success, or with the chance `EXPLORATION` evenly.

    An adversary that always takes its best push misses the others, and is overfitted to.
    """
    chances = network.logits(crop[None])[0].cpu().double().sigmoid().numpy()
    shares = (1 - EXPLORATION) * chances / chances.sum() + EXPLORATION / len(PUSHES)
    return str(np.random.default_rng(seed).choice([*PUSHES], p=shares))
