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
    for what, space, names in [
        ("actions", action_space(env), spec.actions),
        ("observations", env.observation_space, spec.states),
    ]:
        if space.shape is None or np.prod(space.shape) != len(names):
            raise InputError(
                f"The environment's {what} have shape {space.shape}, but the spec names "
                f"{len(names)}: {', '.join(names)}. Correct the one or the other."
            )


def describe(env: gym.Env) -> tuple[SystemSpec, Any]:
    """The environment's own `system_spec`, and its `cost` or `None`."""
    space = action_space(env)
    pairs = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    Actuators({f"u{i}": pair for i, pair in enumerate(pairs)})
    if not env.has_wrapper_attr("system_spec"):
        raise InputError("The environment has no `system_spec`. Describe it with a SystemSpec.")
    cost = env.get_wrapper_attr("cost") if env.has_wrapper_attr("cost") else None
    return env.get_wrapper_attr("system_spec"), cost


def _cast(action: Any, space: gym.spaces.Box) -> Array:
    checked = as_array("The policy's action", np.ravel(action), (space.low.size,))
    return np.clip(checked.reshape(space.shape).astype(space.dtype), space.low, space.high)


def _is_finite(observation: Any) -> bool:
    parts = observation.values() if isinstance(observation, Mapping) else [observation]
    return all(np.isfinite(part).all() for part in parts)
