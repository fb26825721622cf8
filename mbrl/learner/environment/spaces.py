"""gymnasium's spaces, in the terms of a spec: names, limits and levels."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from mbrl.core.errors import Array, InputError, as_array
from mbrl.learner.environment.wrappers import layers, same_bounds
from mbrl.system.actuators import FOR_LEVELS, Actuators
from mbrl.system.observations import entry_names, parts_of

MOST_LEVELS = 100_000


def action_bounds(env: gym.Env) -> Box:
    """The environment's actions as a box, with any `ClipAction`'s bounds. Integers are discrete."""
    if hasattr(env, "num_envs") and not isinstance(env, gym.Env):
        raise InputError(
            f"{type(env).__name__} is a vector environment, but episodes are run one at a time. "
            "Pass a single environment, as gym.make gives."
        )
    if (space := as_box(env.action_space)) is None:
        raise InputError(
            f"The action space is {env.action_space}, but it must be a Box, Discrete, "
            "MultiDiscrete or MultiBinary. Map it to one of those with an ActionWrapper."
        )
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.ClipAction) and same_bounds(layer.action_space, space):
            return action_bounds(layer.env)
    return space


def action_space(env: gym.Env) -> Box:
    """`action_bounds`, for a method that needs continuous actions."""
    if is_discrete(space := action_bounds(env)):
        raise InputError(
            f"The action space is {env.action_space}, but this method needs continuous actions, "
            f"not discrete ones. {FOR_LEVELS}"
        )
    return space


def as_box(space: gym.Space) -> Box | None:
    """The box that a space of numbers fills. None for any other space."""
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        first = np.asarray(space.start, np.int64)
        return Box(first, np.asarray(first + counts - 1), space.shape, np.int64)
    if isinstance(space, MultiBinary):
        return Box(0, 1, space.shape, np.int64)
    return space if isinstance(space, Box) else None


def is_discrete(space: Box) -> bool:
    return not np.issubdtype(space.dtype, np.floating)


def actuators_of(space: Box, names: Sequence[str] = ()) -> Actuators:
    """By default their names are u0, u1, ..."""
    names = names or [f"u{i}" for i in range(space.low.size)]
    pairs = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    levels = _levels(space, names) if is_discrete(space) else {}
    return Actuators(dict(zip(names, pairs, strict=True)), levels=levels)


def cast(action: Any, bounds: Box, space: gym.Space) -> Any:
    """The member of `space`, within its `action_bounds`, that is nearest to a policy's action."""
    checked = as_array("The policy's action", np.ravel(action), (bounds.low.size,))
    wanted: Array = checked.reshape(bounds.shape)
    if is_discrete(bounds):  # a Discrete space holds scalars, not arrays
        return np.asarray(wanted.round().clip(bounds.low, bounds.high), space.dtype)[()]
    return np.clip(wanted.astype(bounds.dtype), bounds.low, bounds.high)


def entries(env: gym.Env) -> tuple[list[str], dict[str, range]]:
    """The names of an observation's numbers, and the levels of the discrete ones."""
    space = env.observation_space
    if (box := as_box(space)) is not None and (box is not space or len(box.shape) == 1):
        names = [f"x{i}" for i in range(box.low.size)]
        return names, {} if box is space else _levels(box, names)
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        raise InputError(
            f"The observation space is {space}, but this method needs a vector of numbers. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation, or use VisualServo."
        )
    names, levels = [], dict[str, range]()
    for key, part in parts_of(_nested(space)).items():
        if (box := as_box(part)) is None or len(box.shape) > 2 or box.dtype == np.uint8:
            raise InputError(
                f"The observation's {key!r} is {part}, but this method needs vectors of numbers. "
                "Leave it out with gymnasium.wrappers.FilterObservation, or use VisualServo."
            )
        names += (own := entry_names(key, box.low.size))
        levels |= {} if box is part else _levels(box, own)
    return names, levels


def _levels(space: Box, names: Sequence[str]) -> dict[str, range]:
    low, high = ([int(n) for n in side.ravel()] for side in (space.low, space.high))
    if max(b - a for a, b in zip(low, high, strict=True)) >= MOST_LEVELS:
        raise InputError(f"{space} has over {MOST_LEVELS:,} levels. Make it a Box of floats.")
    return {name: range(a, b + 1) for name, a, b in zip(names, low, high, strict=True)}


def _nested(space: gym.Space) -> Any:
    """Plain dicts in the place of `Dict` and `Tuple` spaces."""
    if isinstance(space, gym.spaces.Tuple):
        return dict(enumerate(map(_nested, space)))
    if isinstance(space, gym.spaces.Dict):
        return {key: _nested(part) for key, part in space.items()}
    return space
