"""The description of a plant that every method starts from."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mbrl.core.errors import Array, InputError, as_array, as_positive, check_names
from mbrl.core.storage import PathLike, Saveable
from mbrl.system.actuators import Actuators, Levels, Limits, SafeAction, read_levels
from mbrl.system.body import FreeBody, Places
from mbrl.system.keep_out import Sphere, distance_to, read_spheres
from mbrl.system.outputs import Output
from mbrl.system.rotations import Values, module_of
from mbrl.system.space import TURN, StateSpace
from mbrl.system.tree import Tree


@dataclass
class SystemSpec(Saveable, kind="SystemSpec"):
    """What a plant's observations and actions mean. Any consistent units will do.

    Args:
        states: names, in the observation's order.
        actions: (low, high) by name, in the action's order.
        dt: the control period [s].
        angles: the states that are angles [rad], wrapped or not.
        velocities: for a position, the state that is its rate of change.
        state_limits: (low, high) by name; one side may be infinite. Leaving them ends a trial.
            They may name `outputs` too.
        safe_action: what to send when something is wrong, by name or in order.
        derived: the velocities that the rig doesn't measure, and that are taken from differences
            of their positions. Observations that lack all of the velocities needn't say so.
        body: the states that are a free body's attitude, position and velocities.
        context: the states that no action moves, such as an outside temperature or a goal.
        urdf: an arm's file, whose joints are the positions in `velocities`. It is read at once,
            and the spec then holds its `tree`.
        keep_out: spheres by name that the arm stays out of, each a dict of a `centre`, a `radius`
            and perhaps `links`. Each becomes a state limit on the output "<name>.distance".
        levels: by name, the only values that a discrete action takes, such as (0, 1) for a relay.
            For `QLearner`, a state may have levels too.
    """

    states: Sequence[str]
    actions: Limits
    dt: float
    angles: Sequence[str] = ()
    velocities: Mapping[str, str] = field(default_factory=dict)
    state_limits: Limits = field(default_factory=dict)
    safe_action: SafeAction | None = None
    derived: Sequence[str] = ()
    body: FreeBody | None = None
    context: Sequence[str] = ()
    urdf: PathLike | Tree | None = field(default=None, repr=False)
    keep_out: Mapping[str, Sphere] = field(default_factory=dict)
    levels: Levels = field(default_factory=dict)
    actuators: Actuators = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.levels, Mapping | None):
            raise InputError('Give levels by name, like {"relay": (0, 1)}.')
        self.levels = {name: read_levels(name, own) for name, own in (self.levels or {}).items()}
        sent = {name: own for name, own in self.levels.items() if name in (self.actions or ())}
        self.actuators = Actuators(self.actions, self.safe_action, sent)
        self.actions = self.actuators.limits
        if (safe := self.actuators.stated_safe_action) is not None:
            self.safe_action = dict(zip(self.actions, safe.tolist(), strict=True))
        self.states = _read_names("states", self.states)
        if not self.states:
            raise InputError("A spec needs at least one state.")
        _read_names("states and actions", [*self.states, *self.actions])
        check_names("levels", self.levels, [*self.actions, *self.states])
        self.dt = as_positive("dt", self.dt)
        self.angles = _read_names("angles", self.angles or ())
        check_names("angles", self.angles, self.states)
        self.velocities = dict(self.velocities or {})
        paired = _read_names("velocities", [*self.velocities, *self.velocities.values()])
        check_names("velocities", paired, self.states)
        if rates := set(self.angles) & set(self.velocities.values()):
            raise InputError(f"{min(rates)!r} is a velocity, so it can't be among the angles.")
        self.context = _read_names("context", self.context or ())
        check_names("context", self.context, self.states)
        if self.body is not None:
            if not isinstance(self.body, FreeBody):
                raise InputError("`body` takes an mbrl.FreeBody(attitude, angular_velocity, ...).")
            named = _read_names("the body and angles", [*self.body.names, *self.angles])
            check_names("the body", named, self.states)
        if moved := {*self.context} & {*paired, *(self.body.names if self.body else ())}:
            raise InputError(f"{min(moved)!r} is a part of the motion, so it can't be context.")
        self.urdf = None if self.urdf is None else self._read_tree(self.urdf)
        self.keep_out = read_spheres(self.keep_out, self.tree)
        outside = {f"{name}.distance": (0.0, np.inf) for name in self.keep_out}
        self.state_limits = self.read_limits({**outside, **(self.state_limits or {})})
        self.derived = self.read_derived(self.derived or ())

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def is_angle(self) -> np.ndarray:
        """Which states are angles, (n,)."""
        return np.array([name in self.angles for name in self.states])

    @property
    def discrete_states(self) -> list[str]:
        return [name for name in self.states if name in self.levels]

    @cached_property
    def space(self) -> StateSpace:
        """The geometry of the states."""
        attitude = tuple(self.places.attitude) if self.places else ()
        return StateSpace(self.n_states, tuple(sorted(self.index(self.angles))), attitude)

    @cached_property
    def places(self) -> Places | None:
        """Those of the body's states, if there is a body."""
        return self.body.among(self.states) if self.body else None

    @property
    def tree(self) -> Tree | None:
        """What the `urdf` describes."""
        return self.urdf if isinstance(self.urdf, Tree) else None

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """What a cost or a limit may name beside the states: a body's tilt and Euler angles.

        An arm has those for each link, as in "tool.tilt", and its "position", "x", "y", "z" and
        "orientation".
        """
        outputs = self.places.outputs() if self.places else {}
        if tree := self.tree:
            places = np.take(self.index(self.velocities), tree.columns).tolist()
            outputs |= tree.outputs(places)
            for name, sphere in self.keep_out.items():
                outputs[f"{name}.distance"] = distance_to(sphere, tree, places)
        return {
            name: outputs[name] for name in outputs if name not in (*self.states, *self.actions)
        }

    def refines(self, other: "SystemSpec") -> bool:
        """Whether it equals `other`, apart from a URDF that `other` doesn't name."""
        if self.tree and not other.tree and self.velocities == other.velocities:
            other = replace(other, urdf=self.tree)
        return self == other

    def index(self, names: Iterable[str]) -> list[int]:
        """Where the named states stand in an observation."""
        return [self.states.index(name) for name in names]

    def difference(self, later: Array, earlier: Array) -> Array:
        """`later - earlier` for states (..., n), with angles taken the short way round."""
        return self.space.difference(later, earlier)

    def unwrap(self, states: Array) -> Array:
        """A sequence of states (T, n), without jumps of 2π or of a quaternion's sign."""
        return self.space.unwrap(states)

    def read_derived(self, names: Iterable[str]) -> tuple[str, ...]:
        """Check the names of velocities to derive, and put them in the states' order."""
        names = _read_names("derived", names)
        if stray := set(names) - set(self.velocities.values()):
            raise InputError(
                f"{min(stray)!r} can't be derived, since `velocities` doesn't name its position."
            )
        return tuple(name for name in self.states if name in names)

    def lacking(self, width: int, derived: Sequence[str] = ()) -> tuple[str, ...] | None:
        """The velocities that an observation of `width` numbers leaves out; None if it can't fit.

        It may hold every state, all but the `derived` ones, or all but the velocities.
        """
        if width == self.n_states:
            return ()
        options = derived, self.derived, self.read_derived(self.velocities.values())
        return next((tuple(o) for o in options if len(o) + width == self.n_states), None)

    def widen(self, observations: Array, lacking: Sequence[str]) -> Array:
        """Observations (..., n), with zeros in the places of the states that they were lacking."""
        states = np.zeros((*observations.shape[:-1], self.n_states))
        states[..., [name not in lacking for name in self.states]] = observations
        return states

    def derive(self, states: Array, derived: Sequence[str]) -> Array:
        """`states` (..., T, n) with each `derived` velocity as (pₜ − pₜ₋₁) / dt, and 0 at first.

        Logs, models and policies all derive velocities here. It needs no future sample.
        """
        if not derived:
            return states
        states = states.copy()
        before = np.concatenate([states[..., :1, :], states[..., :-1, :]], axis=-2)
        rates = self.difference(states, before) / self.dt
        for pair in self.velocities.items():
            if pair[1] in derived:
                p, v = self.index(pair)
                states[..., v] = rates[..., p]
        return states

    def as_read(self, path: Array, last: Array, derived: Sequence[str]) -> Array:
        """States (H, ..., n) with the `derived` velocities, after the reading `last` (..., n)."""
        states = np.moveaxis(np.concatenate([last[None], path]), 0, -2)
        return np.moveaxis(self.derive(states, derived), -2, 0)[1:]

    def read_limits(self, limits: Limits) -> dict[str, tuple[float, float]]:
        """Check limits on states, given by name."""
        scalars = [name for name, output in self.outputs.items() if output.space.size == 1]
        check_names("state_limits", limits, [*self.states, *scalars])
        checked = {}
        for name, pair in limits.items():
            low, high = as_array(f"The limits of {name!r}", pair, (2,), finite=False).tolist()
            if not low < high:
                raise InputError(f"The limits of {name!r} must be (low, high), not {pair}.")
            if name in self.outputs and name.endswith("tilt"):
                # It can't leave (0, π), so those are no limits to keep away from.
                low, high = low if low > 0 else -np.inf, high if high < np.pi else np.inf
            checked[name] = low, high
        return checked

    def state_bounds(self) -> tuple[Array, Array]:
        """The state limits as vectors (n,), infinite where there is none."""
        pairs = [self.state_limits.get(name, (-np.inf, np.inf)) for name in self.states]
        low, high = np.transpose(pairs).copy()
        return low, high

    def in_turn(self, states: Array) -> Array:
        """A copy of `states` (..., n or more), with each angle in the turn of its limits.

        An angle whose limits span less than a turn may be wrapped in any way. Wider limits count
        turns, so they need an unwrapped angle. A quaternion is left as it is.
        """
        states = np.array(states, dtype=np.float64)
        if (limited := self._within_a_turn) is not None:
            own, (space, middle) = states[..., : self.n_states], limited
            own[...] = space.nearest(own, middle)
        return states

    @cached_property
    def _within_a_turn(self) -> tuple[StateSpace, Array] | None:
        """The space of the angles whose limits span less than a turn, and the limits' middles."""
        low, high = self.state_bounds()
        narrow = (high - low < TURN) & self.is_angle
        middle = np.where(narrow, low, 0) / 2 + np.where(narrow, high, 0) / 2
        angles = tuple(np.flatnonzero(narrow).tolist())
        return (StateSpace(self.n_states, angles), middle) if angles else None

    def limited(self, states: Values) -> Values:
        """What `state_limits` name, (..., l), at `states` (..., n or more), as they measure it.

        Angles are in the turn of their limits, and a quaternion has a positive scalar.
        """
        columns: list[Any] = [self.limited_output(n).function(states) for n in self.state_limits]
        return module_of(states).concatenate([states[..., :0], *columns], -1)

    def limited_output(self, name: str) -> Output:
        """One column of `limited`."""
        if name in self.outputs:
            function, space, places = self.outputs[name]
        else:
            (place,), attitude = self.index([name]), self.space.attitude
            space, places = self.space.coordinate(place), attitude if place in attitude else [place]

            def function(states: Any) -> Any:
                own = self.space.aligned(states[..., : self.n_states], self.space.zero)
                return own[..., place : place + 1]

        low, high = self.state_limits[name]
        if not (space.angles and high - low < TURN):
            return Output(function, space, places)
        return Output(lambda x: space.nearest(function(x), (low + high) / 2), space, places)

    def limit_bounds(self) -> Array:
        """(2, l): the lower and the upper limits of what is `limited`."""
        return np.reshape([*self.state_limits.values()], (-1, 2)).T

    def broken_limit(self, state: Array) -> str | None:
        """A sentence on the first state limit that `state` (n,) is outside of, if there is one."""
        values = self.limited(np.asarray(state, float)) if self.state_limits else ()
        for (name, (low, high)), value in zip(self.state_limits.items(), values, strict=True):
            if not low <= value <= high:
                return f"{name} = {value:.4g} is outside its limits ({low:g}, {high:g})"
        return None

    def _read_tree(self, urdf: PathLike | Tree) -> Tree:
        if self.body is not None:
            raise InputError(
                "A `urdf` is for an arm on a fixed base, so it can't go with a `body`."
            )
        if isinstance(urdf, str | os.PathLike):
            from mbrl.system.urdf import read_urdf  # the spec must import quickly

            return read_urdf(urdf, list(self.velocities))
        if not isinstance(urdf, Tree):
            raise InputError(f"`urdf` takes the path of a file, not {urdf!r}.")
        if len(urdf.joints) != len(self.velocities):
            raise InputError(f"`velocities` needs a position for each of {', '.join(urdf.joints)}.")
        return urdf


def _read_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(names)
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in listed):
        raise InputError(f"{what} must be a list of names, not {names!r}.")
    if twice := [name for name, count in Counter(listed).items() if count > 1]:
        raise InputError(f"{twice[0]!r} stands twice in {what}. Use each name once.")
    return listed
