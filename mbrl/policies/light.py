"""A saved policy that runs without torch or numba, on the arithmetic that its file recorded."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import PathLike, SavedFile, blamed_on
from mbrl.core.tape import replay
from mbrl.policies.base import NON_FINITE, UNREADABLE, Policy, Status
from mbrl.policies.setpoints import SetPoints
from mbrl.system.observations import as_vector
from mbrl.system.spec import SystemSpec

FINE = Status()


class Code(IntEnum):
    """How a step of a generated program went."""

    OK = 0
    BAD_OBSERVATION = 1
    OUTSIDE_LIMITS = 2
    BAD_ACTION = 3


class LightPolicy(Policy, kind="LightPolicy"):
    """What `load` gives for a network policy: its actions, `status`, `reset` and `set_goal`.

    It is the step that `export_c` writes, with the estimator and the guards. Any other attribute is
    read from `full`.
    """

    spec: SystemSpec

    def __init__(self, file: SavedFile) -> None:
        form = file.build({}, "light")
        self._file, self._goal = file, dict[str, float]()
        self._full: Any = None
        self._stand_in: Any = None
        with blamed_on(file.path):
            self.spec, self._watched, law = form["spec"], form["watched"], replay(form["tape"])
            super().__init__(form["actuators"])
            self._columns = {(width,): np.array(columns) for width, columns in form["layouts"]}
            self._first, self._memory = form["first"].copy(), form["first"].astype(np.float64)
            self._sent = self._memory[form["applied"] :][: len(self.actuators)]
            self._ranges, self._goal_start = form["goals"], form["goal"]
            self._observation, self._code = np.zeros(law.nnz_in(0)), np.zeros(1)
            self._action, self._next = np.zeros(len(self.actuators)), self._memory.copy()
            self._states = [np.zeros(spec.n_states) for spec in self._watched]
            inputs = self._observation, self._memory
            outputs = self._action, self._code, self._next, *self._states
            if [[*map(len, side)] for side in (inputs, outputs)] != [
                form["tape"][side] for side in ("inputs", "outputs")
            ]:
                raise ValueError("its light form doesn't fit its policy")
        self._buffer, self._step = law.buffer()
        for i, array in enumerate(inputs):
            self._buffer.set_arg(i, array.data)
        for i, array in enumerate(outputs):
            self._buffer.set_res(i, array.data)

    @property
    def full(self) -> Any:
        """The policy as it was saved, with the present goal and a memory of its own.

        The first use imports torch, which takes seconds.
        """
        if self._full is None:
            self._full = self._file.build({})
        if self._goal:
            self._full.set_goal(self._goal)
        return self._full

    def __call__(self, observation: Any) -> Array:
        return self.decide(observation)  # the recorded step holds the guard too

    def decide(self, observation: Any) -> Array:
        if self._stand_in is not None or not self._read(observation):
            return self._decide_in_full(observation)
        self._step()
        self._memory[:] = self._next
        if not self._code[0]:
            self.status = FINE
            return self._action.copy()
        self.status = self._trouble(Code(int(self._code[0])))
        return self.actuators.safe_action(f"The policy must stop ({self.status.reason})")

    def reset(self) -> None:
        self.status, self._memory[:], self._stand_in = FINE, self._first, None

    def applied(self, action: Array) -> None:
        self._sent[:] = action
        if self._stand_in is not None:
            self._stand_in.applied(action)

    def set_goal(self, goal: Mapping[str, float]) -> None:
        """Move goals within the ranges that the policy was learned for. `reset` keeps them."""
        SetPoints(self._ranges, np.zeros(0)).normalised(goal, np.zeros(len(self._ranges)))
        for name, value in goal.items():
            place = self._goal_start + [*self._ranges].index(name)
            self._goal[name] = self._first[place] = self._memory[place] = float(value)

    def _read(self, observation: Any) -> bool:
        """Whether the observation is laid out as the recorded step can take it."""
        try:
            values = np.asarray(as_vector(observation, self.spec.states), np.float64)
            self._observation[:] = values.take(self._columns[values.shape or (1,)])
        except (KeyError, TypeError, ValueError):
            return False
        return True

    def _decide_in_full(self, observation: Any) -> Array:
        """The full policy names what is wrong with an observation, or takes the episode over."""
        full = self.full
        if self._stand_in is None:
            full.reset()
        action: Array = full(observation)
        self.status, self._stand_in = full.status, full
        return action

    def _trouble(self, code: Code) -> Status:
        if code != Code.OUTSIDE_LIMITS:
            return UNREADABLE if code == Code.BAD_OBSERVATION else NON_FINITE
        watched = zip(self._watched, self._states, strict=True)
        reasons = (spec.broken_limit(state) for spec, state in watched if not np.isnan(state).all())
        return Status(False, next(filter(None, reasons), "a state is outside its limits"), True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("full", "predict"):  # a probe needn't import torch
            raise AttributeError(name)
        return getattr(self.full, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file,), (self._goal, self._memory, self.status, self._stand_in)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        goal, memory, self.status, self._stand_in = state
        if goal:
            self.set_goal(goal)
        self._memory[:], self._full = memory, self._stand_in

    def save(self, path: PathLike) -> None:
        self.full.save(path)

    def state(self) -> dict[str, Any]:
        return {"policy": self.full}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Any:
        """Inside another saved object, it comes back as the full policy."""
        return state["policy"]
