"""Running a policy on a gymnasium environment."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.actuators import Actuators
from mbrl.episode import Episode
from mbrl.errors import Array, InputError, as_array, as_count
from mbrl.spec import SystemSpec

MAX_STEPS = 100_000  # where no `steps` is given: an environment may never end by itself


def run_episode(
    env: gym.Env,
    policy: Callable[[Any], Any],
    *,
    seed: int | None = None,
    steps: int | None = None,
) -> Episode:
    """Reset `env` and `policy`, and run until the episode ends or `steps` are done.

    Each action is cast to the action space's dtype and clipped, and recorded as it was sent. A
    policy whose status says `halt` ends the episode with the action that it returned. So does a
    non-finite observation; the episode then holds the steps before it, and a warning says so.
    """
    space = action_space(env)
    limit = MAX_STEPS if steps is None else as_count("steps", steps)
    observation, _ = env.reset(seed=seed)
    getattr(policy, "reset", lambda: None)()
    observations, rewards = [copy.deepcopy(observation)], []
    actions: list[Array] = []
    terminated = truncated = False
    while not (terminated or truncated) and len(actions) < limit and _is_finite(observation):
        action = _cast(policy(observation), space)
        actions.append(action.flatten())
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(copy.deepcopy(observation))  # an environment may reuse its buffer
        rewards.append(np.asarray(reward).item())
        terminated = terminated or getattr(getattr(policy, "status", None), "halt", False)

    if not _is_finite(observation):
        if not (terminated or truncated) and hasattr(policy, "status"):
            env.step(_cast(policy(observation), space))  # the safe action replaces the last one
        problem = f"Observation {len(actions)} holds a NaN or an infinity"
        if len(actions) < 2:
            raise InputError(f"{problem}. Check the sensors.")
        warnings.warn(f"{problem}: the episode ends before it.", stacklevel=2)
        del observations[-1], actions[-1], rewards[-1]
    elif steps is None and len(actions) == limit:
        warnings.warn(f"Stopped after {limit} steps: give `steps` to choose.", stacklevel=2)
    return Episode(observations, actions, rewards, terminated)


def action_space(env: gym.Env) -> gym.spaces.Box:
    """The environment's action space, which must be continuous."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise InputError(
            f"The action space is {space}, but these methods need continuous actions, not "
            "discrete ones. Use an environment whose action space is a Box of floats."
        )
    return space


def check_env(env: gym.Env, spec: SystemSpec) -> None:
    """Refuse an environment whose spaces don't fit `spec`."""
    actions, observations = action_space(env).shape, _observation_shape(env)
    for what, shape, names, fits in [
        ("actions", actions, spec.actions, np.prod(actions) == spec.n_actions),
        ("observations", observations, spec.states, spec.lacking(observations[0]) is not None),
    ]:
        if not fits:
            raise InputError(
                f"The environment's {what} have shape {shape}, but the spec names "
                f"{len(names)}: {', '.join(names)}. Correct the one or the other."
            )


def spec_of(env: gym.Env) -> SystemSpec:
    """The environment's own `system_spec`, or else one from its spaces: x0, x1, ..., u0, ..."""
    space = action_space(env)
    pairs = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    actions = Actuators({f"u{i}": pair for i, pair in enumerate(pairs)}).limits
    if env.has_wrapper_attr("system_spec"):
        return env.get_wrapper_attr("system_spec")
    dt = env.get_wrapper_attr("dt") if env.has_wrapper_attr("dt") else 1.0
    return SystemSpec([f"x{i}" for i in range(_observation_shape(env)[0])], actions, dt)


def _observation_shape(env: gym.Env) -> tuple[int, ...]:
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        raise InputError(
            f"The observation space is {space}, but this method needs a vector of numbers. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation, or use VisualServo."
        )
    return space.shape


def _cast(action: Any, space: gym.spaces.Box) -> Array:
    checked = as_array("The policy's action", np.ravel(action), (space.low.size,))
    return np.clip(checked.reshape(space.shape).astype(space.dtype), space.low, space.high)


def _is_finite(observation: Any) -> bool:
    parts = observation.values() if isinstance(observation, Mapping) else [observation]
    return all(np.isfinite(part).all() for part in parts)
