"""Costs: batched torch callables from states (..., n) and actions (..., m) to a cost (...)."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mbrl.core.errors import Array, InputError, as_array, as_positive, check_names
from mbrl.core.storage import Saveable
from mbrl.system.episode import Episode
from mbrl.system.outputs import Output
from mbrl.system.space import ROTATIONS, StateSpace
from mbrl.system.spec import SystemSpec

if TYPE_CHECKING:  # reading a rig's file mustn't wait for torch
    from torch import Tensor

Cost = Callable[["Tensor", "Tensor"], "Tensor"]
Goals = Mapping[str, Any]  # numbers, or vectors such as a quaternion
UNIT = 0.05  # how far the norm of a typed quaternion may be from 1


class GoalCost(Saveable, ABC, kind="GoalCost"):
    """A rising function of Σ weightᵢ eᵢ², for the states' and actions' distances eᵢ from a goal.

    For an angle, e is the chord: e² = 2 (1 − cos(θ − goal)). For a body's "attitude", whose goal is
    a quaternion, it is the angle of the rotation between the two. The spec's `outputs` may be named
    too. Tensors give a tensor, and NumPy arrays or lists give an array.

    Attributes:
        names: of the states and then the actions, which is the order of the vectors below.
        target, weight: (n + m,), such that the sum is weight · chord(difference)² in the spec's
            `space`, but for the `outputs`. What wasn't named has the weight 0.
        outputs: those of the spec that it weighs.
    """

    def __init__(self, spec: SystemSpec, goal: Goals, weights: Mapping[str, float]) -> None:
        self.spec, self.names = spec, (*spec.states, *spec.actions)
        self._quaternion = list(spec.space.attitude)
        parts = spec.body.attitude if spec.body else ()
        self._known = [name for name in self.names if name not in parts]
        self._known += ["attitude"] * bool(parts) + [*spec.outputs]
        check_names("the cost", weights, self._known)
        if not any(weights.values()):
            raise InputError("The cost weighs nothing. Name at least one state or action in it.")
        self.weights = dict(weights)
        self.weight = self._vector(weights)
        self.weight[self._quaternion] = 4 * weights.get("attitude", 0)  # they span half the angle
        self.outputs = {name: spec.outputs[name] for name in weights if name in spec.outputs}
        self._set_goal(goal)

    @abstractmethod
    def shape(self, distance: "Tensor") -> "Tensor":
        """The cost at this weighted squared distance."""

    def with_goal(self, goal: Goals) -> Self:
        """A copy with these goals changed, and the others kept."""
        moved = copy.copy(self)
        moved._set_goal({**self.goal, **goal})
        return moved

    def space_of(self, name: str) -> StateSpace:
        """Where this name's goal lies. That of a state or an action is taken as a line."""
        return self._whole[name].space if name in self._whole else StateSpace(1)

    def __call__(self, states: Any, actions: Any = None) -> Any:
        import torch

        if not isinstance(states, torch.Tensor):
            tensors = [
                None if part is None else torch.from_numpy(as_array(what, part))
                for what, part in [("states", states), ("actions", actions)]
            ]
            return self(*tensors).numpy()
        n = self.spec.n_states
        if states.shape[-1:] != (n,):
            raise InputError(f"States must have shape (..., {n}), not {tuple(states.shape)}.")
        distance = states.new_zeros(())
        for i in np.flatnonzero(self.weight[: n if actions is None else None]):
            if i not in self._quaternion:
                error = (states[..., i] if i < n else actions[..., i - n]) - self.target[i]
                error = self.spec.space.coordinate(int(i)).chord(error)
                distance = torch.addcmul(distance, error, error, value=self.weight[i])
        for name, (function, space, _) in self._whole.items():
            goal = states.new_tensor(self.goal.get(name, space.zero))
            error = space.chord(space.difference(space.normalised(function(states)), goal))
            weight = self.weights[name] * (4 if space.attitude else 1)
            distance = distance + weight * error.square().sum(-1)
        return self.shape(distance)

    @property
    def _whole(self) -> dict[str, Output]:
        """What isn't measured column by column."""
        if not (self._quaternion and "attitude" in self.weights):
            return self.outputs
        attitude = Output(lambda states: states[..., self._quaternion], ROTATIONS, self._quaternion)
        return self.outputs | {"attitude": attitude}

    def _set_goal(self, goal: Goals) -> None:
        check_names("the goal", goal, self._known)
        if idle := [name for name in goal if name not in self.weights]:
            raise InputError(
                f"{idle[0]!r} has a goal, but the cost doesn't measure it. "
                "Give it a width or a weight too."
            )
        self.goal = {name: self._read(name, goal[name]) for name in goal}
        self.target = self._vector(self.goal)
        if self._quaternion:
            self.target[self._quaternion] = self.goal.get("attitude", ROTATIONS.zero)

    def _read(self, name: str, value: Any) -> Any:
        """A number, or a list for a vector."""
        space = self.space_of(name)
        goal = as_array(f"The goal of {name!r}", value, (space.size,) * (space.size > 1))
        if space.attitude and abs(np.linalg.norm(goal) - 1) > UNIT:
            raise InputError(f"The goal of {name!r} must be a unit quaternion, not {value}.")
        return (space.normalised(goal) if abs(np.linalg.norm(goal) - 1) > 1e-12 else goal).tolist()

    def _vector(self, values: Goals) -> Array:
        return np.array([values.get(name, 0.0) for name in self.names])


class QuadraticCost(GoalCost, kind="QuadraticCost"):
    """Σ weightᵢ eᵢ² over the names in `weights`. A name without a goal has the goal 0."""

    def __init__(
        self,
        spec: SystemSpec,
        goal: Goals | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        weights = dict.fromkeys(goal or {}, 1.0) if weights is None else weights
        checked = {
            n: as_positive(f"The weight of {n!r}", weights[n], or_zero=True) for n in weights
        }
        super().__init__(spec, goal or {}, checked)

    def shape(self, distance: "Tensor") -> "Tensor":
        return distance

    def state(self) -> dict[str, Any]:
        return {"spec": self.spec, "goal": self.goal, "weights": self.weights}


class SaturatingCost(GoalCost, kind="SaturatingCost"):
    """1 − exp(−½ Σ (eᵢ / widthᵢ)²) over the names in `width`; one number serves every goal.

    It is flat far from the goal, so an uncertain model is drawn to explore, not held back.
    Reference: Deisenroth, Fox and Rasmussen, TPAMI 2015.
    """

    def __init__(
        self,
        spec: SystemSpec,
        goal: Goals | None = None,
        width: Mapping[str, float] | float = 1.0,
    ) -> None:
        width = width if isinstance(width, Mapping) else dict.fromkeys(goal or {}, width)
        self.width = {name: as_positive(f"The width of {name!r}", width[name]) for name in width}
        super().__init__(spec, goal or {}, {name: w**-2 for name, w in self.width.items()})

    def shape(self, distance: "Tensor") -> "Tensor":
        return 1 - (-0.5 * distance).exp()

    def state(self) -> dict[str, Any]:
        return {"spec": self.spec, "goal": self.goal, "width": self.width}


def takes_time(cost: Callable[..., Any]) -> bool:
    """Whether it needs a third argument, which is the seconds since the episode began."""
    try:
        parameters = inspect.signature(getattr(cost, "forward", cost)).parameters.values()
    except (TypeError, ValueError):  # a built-in function may have no signature
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 3


def cost_at(cost: Callable[..., Any], states: "Tensor", actions: "Tensor", times: Any) -> "Tensor":
    """Any cost, at `times` [s] that broadcast to its shape (...)."""
    import torch

    if not takes_time(cost):
        return cost(states, actions)
    return cost(states, actions, torch.as_tensor(times).to(states).expand(states.shape[:-1]))


def check_cost(cost: Cost, spec: SystemSpec, *, timed: bool = False) -> None:
    """Try a cost out, so that a mistake in it shows before a trial is spent.

    Only a `timed` one may take the time.
    """
    import torch

    if takes_time(cost) and not timed:
        raise InputError(
            "Only MPC's cost may take the time. A policy sees the state alone, so put a clock "
            "among the states, and name it in the spec's `context`."
        )
    if isinstance(cost, GoalCost):
        if cost.names != (*spec.states, *spec.actions):
            raise InputError(f"The cost was made for another spec, with {', '.join(cost.names)}.")
        return
    contract = (
        "A cost takes torch tensors of states (..., n) and actions (..., m), and returns a "
        "tensor (...) made by torch operations. Index them as states[..., 0]."
    )
    states = torch.ones(2, 3, spec.n_states, dtype=torch.float64, requires_grad=True)
    actions = torch.tensor(spec.actuators.middle).repeat(2, 3, 1).requires_grad_()
    try:
        with torch.enable_grad():
            value = cost_at(cost, states, actions, 0.0)
    except Exception as error:
        raise InputError(f"The cost failed with {error!r}. {contract}") from error
    if not isinstance(value, torch.Tensor) or value.shape != (2, 3) or not value.requires_grad:
        found = getattr(value, "shape", type(value).__name__)
        raise InputError(f"For a batch of shape (2, 3) the cost returned {found}. {contract}")


def step_costs(cost: Cost, episode: Episode, dt: float = np.nan) -> Array:
    """The cost (T,) of each step: of the observation, and the action that answered it.

    A cost that takes the time needs the step `dt` [s].
    """
    import torch

    with torch.no_grad():
        states, actions = torch.tensor(episode.observations[:-1]), torch.tensor(episode.actions)
        costs = cost_at(cost, states[None], actions[None], dt * np.arange(len(actions)))
        return as_array("The cost of each step", costs[0].numpy())


def lowest_cost(cost: Cost, spec: SystemSpec, episodes: Sequence[Episode]) -> float:
    """About the least that a step can cost. A user's cost is searched in the episodes' range."""
    import torch

    if isinstance(cost, GoalCost):
        return 0.0
    seen, n = np.vstack([episode.observations for episode in episodes]), spec.n_states
    low = np.append(spec.space.select(-np.pi, seen.min(0)), spec.actuators.low)
    high = np.append(spec.space.select(np.pi, seen.max(0)), spec.actuators.high)
    rng, best, lowest = np.random.default_rng(0), (low + high) / 2, np.inf
    for width in np.geomspace(0.5, 0.01, 6):
        points = np.clip(rng.normal(best, width * (high - low), (1, 512, len(low))), low, high)
        states, actions = torch.tensor(points).tensor_split([n], -1)
        with torch.no_grad():
            values = cost_at(cost, states, actions, 0.0)[0].nan_to_num(np.inf, np.inf)
        if values.min() < lowest:
            best, lowest = points[0, values.argmin()], values.min().item()
    return lowest
