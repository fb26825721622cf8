"""Behaviours one after the other, as one policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.estimator import Estimator
from mbrl.policies.base import StatePolicy, Status
from mbrl.policies.network import NetworkPolicy
from mbrl.system.behaviour import Behaviour
from mbrl.system.memory import Memory

DWELL = 1.0  # [s] near the goal, after which a behaviour has arrived


@dataclass
class Stage(Saveable, kind="Stage"):
    """`policy` does `behaviour` for its time, or with `until_arrival` for that long at most."""

    name: str
    behaviour: Behaviour
    policy: NetworkPolicy
    until_arrival: bool = False

    @property
    def dwell(self) -> int:
        """[steps]."""
        return max(min(round(DWELL / self.policy.spec.dt), self.behaviour.steps // 4), 1)

    def step(self, state: Tensor, frame: Tensor) -> Tensor:
        """The action (m,), whether the goal is near, and the next stage's frame, in one vector."""
        own, body = self.behaviour.seen_from(frame, state), self.policy.spec.places
        action = self.policy.squash(self.policy.pre_tanh(own[None]))[0]
        following = body.within(frame, self.behaviour.end_frame(own)) if body else frame
        return torch.cat([action, self.behaviour.is_near(own)[None].to(state), following])


class Ending(NamedTuple):
    """How a stage ended, after so many steps of the episode."""

    name: str
    step: int
    arrived: bool


class Mission(StatePolicy, kind="Mission"):
    """Runs `stages` in turn, and goes on with the last for good.

    A stage's goal counts from the goal of the one before, so errors don't add up. If that one ended
    far from its goal, it counts from where the body is. The status isn't ok in the step in which a
    stage runs out of time before it has arrived, unless it was to end on time.

    Attributes:
        endings: of the stages so far in this episode.
    """

    endings: list[Ending]
    _frame: Tensor | None
    _steps: int
    _near: int  # for so many steps in a row

    def __init__(
        self, memory: Memory, stages: Sequence[Stage], estimator: Estimator | None = None
    ) -> None:
        super().__init__(memory, estimator)
        self.stages = list(stages)
        self.reset()

    @property
    def stage(self) -> Stage:
        """The one that runs now."""
        return self.stages[min(len(self.endings), len(self.stages) - 1)]

    @property
    def done(self) -> bool:
        """Whether every stage has ended."""
        return len(self.endings) == len(self.stages)

    def first_frame(self, state: Tensor) -> Tensor:
        return self.spec.places.frame(state) if self.spec.places else 0 * state[:1]

    @torch.inference_mode()
    def act(self, state: Array) -> Array:
        stage, m, extended = self.stage, self.spec.n_actions, torch.tensor(state)
        self._frame = self.first_frame(extended) if self._frame is None else self._frame
        action, near, following = stage.step(extended, self._frame).tensor_split([m, m + 1])
        self._steps, self._near = self._steps + 1, (self._near + 1) * bool(near)
        began, arrived = self.endings[-1].step if self.endings else 0, self._near >= stage.dwell
        over = self._steps - began >= stage.behaviour.steps or (arrived and stage.until_arrival)
        if over and not self.done:
            self.endings.append(Ending(stage.name, self._steps, arrived))
            if stage.until_arrival and not arrived:
                self.status = Status(False, f"{stage.name!r} didn't arrive in time")
            if not self.done:
                self._frame, self._near = following, 0
        return action.numpy()

    def reset(self) -> None:
        super().reset()
        self.endings, self._frame, self._steps, self._near = [], None, 0, 0

    def companions(self) -> dict[str, Any]:
        """None: a light form would run the stages, but couldn't tell which had ended."""
        return {}

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("memory", "stages", "estimator")}
