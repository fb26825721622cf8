"""Who pushes a held object, and which way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from controllers.grasping.network import PUSHES
from mbrl.core.errors import Array, InputError
from mbrl.learner.teachers.window import Window

ADVERSARIES = "none", "random", "learned", "person"
EXPLORATION = 0.3
SPARED = "no push"
KEYS = {name: name for name in ("left", "right", "up", "down")}
KEYS |= {"a": "away", "t": "towards", " ": SPARED}
_DIRECTIONS = np.array([*PUSHES.values()], float)

Adversary = Callable[[Any, Array], str | None]
"""From the observation and the grasp (3,), to the name of a push, or None."""


def push_name(push: Array) -> str:
    """The nearest of `PUSHES` to a force (3,), or "" for none."""
    return [*PUSHES][np.argmax(_DIRECTIONS @ push)] if push.any() else ""


def drawn_push(chances: Array, seed: int) -> str:
    """Drawn in proportion to its chance of success (6,), or with the chance `EXPLORATION` evenly.

    An adversary that always takes its best push misses the others, and is overfitted to.
    """
    shares = (1 - EXPLORATION) * chances / chances.sum() + EXPLORATION / len(PUSHES)
    return str(np.random.default_rng(seed).choice([*PUSHES], p=shares))


def persons_push(window: Window | None) -> str | None:
    if window is None:
        raise InputError("A person pushes through a window: call `learn` on mbrl.Window(env).")
    name = window.choose("Push the object out of the hand.", KEYS)
    return None if name == SPARED else name
