"""Running a policy on a gymnasium environment."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError, as_count
from mbrl.learner.environment.spaces import action_bounds, cast
from mbrl.policies.trained import as_function
from mbrl.system.episode import Episode
from mbrl.system.observations import has_parts, parts_of

MAX_STEPS = 100_000  # where no `steps` is given: an environment may never end by itself


def run_episode(
    env: gym.Env,
    policy: Any,
    *,
    seed: int | None = None,
    steps: int | None = None,
    keep: Callable[[Any], Any] = copy.deepcopy,
) -> Episode:
    """Reset `env` and `policy`, and run until the episode ends or `steps` are done.

    The policy is any callable from an observation to an action, or a Stable-Baselines3 model.
    Each action is cast to the action space's dtype, by rounding if that is discrete, and clipped.
    It is recorded as it was sent. A policy whose status says `halt` ends the episode with the
    action that it returned. So does a non-finite observation; the episode then holds the steps
    before it, and a warning says so.

    `keep` gives the copy of an observation that is recorded, such as one with smaller images. It
    must be a copy, since an environment may reuse its buffer.
    """
    bounds, policy = action_bounds(env), as_function("The policy", policy)
    limit = MAX_STEPS if steps is None else as_count("steps", steps)
    observation, _ = env.reset(seed=seed)
    getattr(policy, "reset", lambda: None)()
    observations, rewards = [keep(observation)], []
    actions: list[Array] = []
    terminated = truncated = False
    while not (terminated or truncated) and len(actions) < limit and _is_finite(observation):
        action = cast(policy(observation), bounds, env.action_space)
        actions.append(action.flatten())
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(keep(observation))
        rewards.append(np.asarray(reward).item())
        terminated = terminated or getattr(getattr(policy, "status", None), "halt", False)

    if not _is_finite(observation):
        if not (terminated or truncated) and hasattr(policy, "status"):
            # The safe action replaces the last one.
            env.step(cast(policy(observation), bounds, env.action_space))
        problem = f"Observation {len(actions)} holds a NaN or an infinity"
        if len(actions) < 2:
            raise InputError(f"{problem}. Check the sensors.")
        warnings.warn(f"{problem}: the episode ends before it.", stacklevel=2)
        del observations[-1], actions[-1], rewards[-1]
    elif steps is None and len(actions) == limit:
        warnings.warn(f"Stopped after {limit} steps: give `steps` to choose.", stacklevel=2)
    return Episode(observations, actions, rewards, terminated)


class LastInfo(gym.Wrapper):
    """Keeps the last step's `info`, which an `Episode` doesn't."""

    info: dict[str, Any]

    def step(self, action: Any) -> Any:
        *outcome, self.info = self.env.step(action)
        return *outcome, self.info


def _is_finite(observation: Any) -> bool:
    parts = parts_of(observation).values() if has_parts(observation) else [observation]
    return all(np.isfinite(part).all() for part in parts)
