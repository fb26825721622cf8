"""A wrapper that makes a task easier while it is being learned, and never while it is tested."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import InputError, as_array, check_names
from mbrl.learner.environment.wrappers import layers
from mbrl.learner.teachers.levels import Lesson, Person, Progress, Schedule, Teacher, Uniform
from mbrl.learner.teachers.window import window_in

TEACHERS = "progress", "uniform", "person"
FIELDS = "difficulty", "score", "solved"  # of a lesson, and so of a trial's details
_testing = ContextVar("testing", default=False)


@contextmanager
def full_difficulty() -> Iterator[None]:
    """Episodes begun inside are tests: a curriculum sets its hardest task, and takes no note."""
    token = _testing.set(True)
    try:
        yield
    finally:
        _testing.reset(token)


class Curriculum(gym.Wrapper):
    """Sets the difficulty of each episode, to a level from 0 (easiest) to 1 (full).

    `mbrl.evaluate` and Stable-Baselines3's `evaluate_policy` and `EvalCallback` always get full
    difficulty. Each step's `info` has the level as "difficulty".

    Args:
        teacher: "progress", "uniform", or "person" for the slider of a `Window` inside this
            wrapper. Or a schedule, which is a level for each episode. Or a function of `lessons`.
        attribute: the name of the environment's attribute that holds its difficulty.
        option: instead, the name of an option of its `reset`.
        setter: instead, a function of (env, difficulty).
        span: the environment's own difficulty at levels 0 and 1. Between two `int`s it is rounded.
        seed: of "uniform".

    Attributes:
        lessons: for each episode of learning, its level as `difficulty`, its return as `score`,
            and `solved` where the last `info` had `is_success`.
    """

    def __init__(
        self,
        env: gym.Env,
        teacher: str | Sequence[float] | np.ndarray | Teacher = "progress",
        *,
        attribute: str | None = None,
        option: str | None = None,
        setter: Callable[[gym.Env, Any], object] | None = None,
        span: tuple[float, float] = (0.0, 1.0),
        seed: int = 0,
    ) -> None:
        super().__init__(env)
        if sum(way is not None for way in (attribute, option, setter)) > 1:
            raise InputError("Give only one of attribute=, option= and setter=.")
        as_array("span", span, (2,))
        self.teacher, self.span = _as_teacher(teacher, env, seed), span
        self.lessons: list[Lesson] = []
        self._option, self._setter, self._is_plain = option, setter, False
        if option is None and setter is None:
            name = attribute or "difficulty"
            owner = _owner(env, name)
            self._setter = lambda _, value: setattr(owner, name, value)
            self._is_plain = name in vars(owner)  # not a property, so setting it costs nothing
        self._level = 1.0
        self._lesson: Lesson | None = None  # the one under way
        self._last: Lesson | None = None

    @property
    def levels(self) -> list[float]:
        """Those of the lessons so far. Given as the teacher, they replay the run."""
        return [lesson["difficulty"] for lesson in self.lessons]

    def follow(self, learner: Any) -> None:
        """Go on from this learner's lessons. The toolkit's own learners call it themselves.

        Call it with a Stable-Baselines3 model, new or loaded, and its files will hold the lessons.
        """
        self._lesson = None
        if hasattr(learner, "history"):
            taught = (trial.details for trial in learner.history if "difficulty" in trial.details)
            self.lessons = [{key: row[key] for key in FIELDS if key in row} for row in taught]
        else:
            self.lessons = vars(learner).setdefault("lessons", self.lessons)

    def finish(self) -> Lesson | None:
        """End the episode, if it hasn't ended, and return its lesson. A test has none."""
        lesson, self._lesson = self._lesson, None
        if lesson is not None:
            self.lessons += [lesson] if "score" in lesson else []  # it took a step
            self._last = lesson
            self._set(1.0)
        return self._last

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.finish()
        testing = _testing.get() or _in_sb3_evaluation()
        level = 1.0 if testing else self.teacher(self.lessons)
        if not isinstance(level, Real) or not 0 <= float(level) <= 1:
            raise InputError(f"A teacher must give a level from 0 to 1, not {level!r}.")
        self._level = float(level)
        if self._option is not None:
            options = {**(options or {}), self._option: self._value(self._level)}
        self._set(self._level)
        self._lesson, self._last = None if testing else {"difficulty": self._level}, None
        with self._eased():
            observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {"difficulty": self._level}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with self._eased():
            observation, reward, terminated, truncated, info = self.env.step(action)
        if (lesson := self._lesson) is not None:
            lesson["score"] = lesson.get("score", 0.0) + np.asarray(reward, float).item()
            if info.get("is_success") is not None:
                lesson["solved"] = float(info["is_success"])
            if terminated or truncated:
                self.finish()
        return observation, reward, terminated, truncated, info | {"difficulty": self._level}

    def _value(self, level: float) -> float:
        easiest, hardest = self.span
        value = (1 - level) * easiest + level * hardest
        return round(value) if all(isinstance(end, Integral) for end in self.span) else value

    def _set(self, level: float) -> None:
        if self._setter is not None:
            self._setter(self.env, self._value(level))

    @contextmanager
    def _eased(self) -> Iterator[None]:
        """A plain attribute is low only inside, so it is at full wherever learning stops."""
        if self._is_plain:
            self._set(self._level)
        try:
            yield
        finally:
            if self._is_plain:
                self._set(1.0)


def curriculum_in(env: gym.Env) -> Curriculum | None:
    return next((layer for layer in layers(env) if isinstance(layer, Curriculum)), None)


def _as_teacher(teacher: Any, env: gym.Env, seed: int) -> Teacher:
    if curriculum_in(env):
        raise InputError("The environment is in a Curriculum already. Wrap the one inside that.")
    if not isinstance(teacher, str):
        return teacher if callable(teacher) else Schedule(teacher)
    check_names("teacher", [teacher], TEACHERS)
    if teacher == "person":
        return Person(window_in(env))
    return Progress() if teacher == "progress" else Uniform(seed)


def _owner(env: gym.Env, name: str) -> gym.Env:
    for layer in layers(env):
        if hasattr(layer, name):
            return layer
    raise InputError(
        f"{type(env.unwrapped).__name__} has no attribute {name!r}. Say how its difficulty is set, "
        "with attribute=, option= or setter=."
    )


def _in_sb3_evaluation() -> bool:
    """Stable-Baselines3 tells an environment nothing of a test, so the callers are looked at."""
    return any(
        frame.f_code.co_name == "evaluate_policy"
        and frame.f_globals.get("__name__", "").startswith(("stable_baselines3.", "sb3_contrib."))
        for frame, _ in traceback.walk_stack(None)
    )
