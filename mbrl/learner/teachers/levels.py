"""What sets a curriculum's level. A teacher maps the lessons so far to the next level, in [0, 1].

None has a state of its own, so the lessons are all that a checkpoint must hold.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import InputError, as_array, as_count
from mbrl.learner.teachers.window import Curves, Window

Lesson = dict[str, float]
"""One episode's `difficulty`, its return as `score`, and `solved` if the environment says."""
Teacher = Callable[[Sequence[Lesson]], float]


@dataclass(frozen=True)
class Progress:
    """Raises the level as the learner gets better.

    Where episodes are solved or not, it is a weighted up-down staircase (Kaernbach, Perception &
    Psychophysics 1991), which settles where the share `aim` of them is solved. Where there are
    only returns, it goes up a step when they have stopped rising.

    Attributes:
        step: the rise after a solved episode.
        aim: it is below a half, since some learners spend every other episode exploring.
        patience: how many returns are compared with as many before them.
    """

    step: float = 0.1
    aim: float = 0.25
    patience: int = 3

    def __post_init__(self) -> None:
        if not (0 < self.step <= 1 and 0 < self.aim < 1):
            raise InputError(f"step and aim must be between 0 and 1, not {self.step}, {self.aim}.")
        as_count("patience", self.patience)

    def __call__(self, lessons: Sequence[Lesson]) -> float:
        if not lessons:
            return 0.0
        level = lessons[-1]["difficulty"]
        if any("solved" in lesson for lesson in reversed(lessons)):
            change = 1 if lessons[-1].get("solved") else -self.aim / (1 - self.aim)
        else:
            latest = reversed(lessons[-2 * self.patience :])
            here = itertools.takewhile(lambda lesson: lesson["difficulty"] == level, latest)
            scores = [lesson["score"] for lesson in here]
            new, old = scores[: self.patience], scores[self.patience :]
            change = len(old) == len(new) and fmean(new) <= fmean(old)
        return min(max(round(level + change * self.step, 9), 0.0), 1.0)


class Schedule:
    """A level for each episode in turn. The last one stays."""

    def __init__(self, levels: ArrayLike) -> None:
        self.levels = as_array("A schedule of levels", levels, ("episodes",))
        if not len(self.levels) or self.levels.min() < 0 or self.levels.max() > 1:
            raise InputError("A schedule needs at least one level, and each from 0 to 1.")

    def __call__(self, lessons: Sequence[Lesson]) -> float:
        return float(self.levels[min(len(lessons), len(self.levels) - 1)])


@dataclass(frozen=True)
class Uniform:
    """Any level with equal chance: the baseline that a curriculum should beat."""

    seed: int = 0

    def __call__(self, lessons: Sequence[Lesson]) -> float:
        return np.random.default_rng([self.seed, len(lessons)]).random()


@dataclass(frozen=True)
class Person:
    """Whoever moves the window's slider. It starts where the last lesson left it."""

    window: Window

    def __call__(self, lessons: Sequence[Lesson]) -> float:
        self.window.plot(lesson_curves(lessons))
        return self.window.level(lessons[-1]["difficulty"] if lessons else 0.0)


def lesson_curves(lessons: Sequence[Lesson]) -> Curves:
    """The level, and how each episode went, from 0 to 1."""
    levels = {"difficulty": [lesson["difficulty"] for lesson in lessons]}
    if not lessons or any("solved" in lesson for lesson in lessons):
        return levels | {"solved": [lesson.get("solved", 0.0) for lesson in lessons]}
    scores = np.array([lesson["score"] for lesson in lessons])
    shares = (scores - scores.min()) / (np.ptp(scores) or 1)
    return levels | {"return, from worst to best": shares.tolist()}
