"""The control problem that some episodes imply: its states, its cost and its limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from mbrl.core.storage import Saveable, given
from mbrl.learner.rewards import learn_cost
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.learner.rewards.endings import infer_limits
from mbrl.system.costs import Cost
from mbrl.system.decoding import Decoding
from mbrl.system.discovery import discover
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec
from mbrl.system.stops import Stops, find_stops, smooth_pieces

TURN = 0.35  # [rad] of the plant's usual motion, in the longest step for which an action is held


@dataclass(frozen=True)
class Problem:
    """All of it is in the states and steps of `decoding.spec`.

    Attributes:
        episodes: whole, for the starts and as guesses.
        training: those for a model of any kind. Goals, which move nothing, are constant in them.
        cost: of one step of the plant. None while no reward has told one state from another.
        limits: the spec's state limits, and those that explain why episodes have failed.
        stops: the ends of the joints' travel, as far as they have been hit.
    """

    decoding: Decoding
    episodes: list[Episode]
    training: list[Episode]
    failed: Sequence[bool]
    cost: Cost | None
    limits: dict[str, tuple[float, float]]
    stops: Stops
    discovered: bool

    @classmethod
    def of(
        cls,
        raw: SystemSpec,
        seen: Sequence[Episode],
        failed: Sequence[bool],
        cost: Cost | None,
        discovers: bool,
        repeat: int = 1,
    ) -> Self:
        """A user's `cost` is on the observations. An action may be held for `repeat` steps."""
        decoding = discover(raw, seen) if discovers else Decoding.identity(raw)
        if cost is None:
            cost = learn_cost(decoding, seen)
        elif decoding.changes_entries:
            cost = DecodedCost(decoding, cost)
        repeat = _usable_repeat(decoding, seen, repeat)
        spec = replace(decoding.spec, dt=repeat * decoding.spec.dt) if repeat > 1 else decoding.spec
        decoding = replace(decoding, spec=spec, repeat=repeat)
        episodes = training = [decoding.episode(episode) for episode in seen]
        goals = _goals(spec, cost) if discovers else []
        if goals or repeat > 1:
            usual = np.mean([episode.observations[0, goals] for episode in episodes], axis=0)
            training = []
            for episode, whole in zip(episodes, (len(e) // repeat for e in seen), strict=True):
                training.append(
                    Episode(episode.observations[: whole + 1].copy(), episode.actions[:whole])
                )
                training[-1].observations[:, goals] = usual
        stops = find_stops(spec, training) if discovers else {}
        limits = infer_limits(spec, episodes, failed)
        return cls(decoding, episodes, training, failed, cost, limits, stops, discovers)

    @property
    def spec(self) -> SystemSpec:
        return self.decoding.spec

    @property
    def smooth(self) -> list[Episode]:
        """`training` for a smooth model, without the steps at a stop or a simulator's speed cap."""
        if not self.discovered:
            return self.training
        return smooth_pieces(self.spec, self.training, self.stops)


@dataclass
class DecodedCost(Saveable, kind="DecodedCost"):
    """A user's `cost` of the observations, as one of the states."""

    decoding: Decoding
    cost: Cost

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.cost(self.decoding.encode(states), actions)

    def state(self) -> dict[str, object]:
        return {"decoding": self.decoding, "cost": given("cost", self.cost)}


def _goals(spec: SystemSpec, cost: Cost | None) -> list[int]:
    """The context that the cost measures a distance from. A model could only mistake its effect."""
    if not isinstance(cost, LearnedCost):
        return []
    used = cost.mix[: spec.n_states].min(1) < 0
    if cost.dependents is not None:
        used |= cost.dependents.slopes.any(1)
    return [place for place in spec.index(spec.context) if used[place]]


def _usable_repeat(decoding: Decoding, seen: Sequence[Episode], most: int) -> int:
    """The longest step for which every episode held its actions, and that the motion allows."""
    changes = [np.flatnonzero(np.diff(e.actions, axis=0).any(1)) + 1 for e in seen]
    held, spec = int(np.gcd.reduce(np.concatenate([[most], *changes]))), decoding.spec
    if held == 1:
        return 1
    path = spec.unwrap(decoding.decode(seen[0].observations))[:, spec.index(spec.velocities)]
    spread = np.where(spec.is_angle[spec.index(spec.velocities)], 1, np.inf).clip(max=path.std(0))
    turn = (np.sqrt(np.square(np.diff(path, axis=0)).mean(0)) / spread).max(initial=0)
    return max(k for k in range(1, held + 1) if held % k == 0 and (k == 1 or k * turn <= TURN))
