"""Environments as the commands make them: by id, and filmed where they can be."""

import inspect
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import InputError, check_names

CART_POLE = "mbrl/CartPoleSwingUp-v0"
MOST_FRAMES = 300  # of an episode: a longer clip makes a GIF too large to share
FRAME_RATE = 30  # [1/s]: a plant that is at least twice as fast is filmed at about this rate


def allow_local_imports() -> None:
    """Unlike `python`, an installed command doesn't look for modules in the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def make_env(env_id: str, **constants: Any) -> gym.Env:
    """The environment, set to render to arrays if it can."""
    if ":" in env_id:
        allow_local_imports()
    try:
        with gym.make(env_id, **constants) as plain:
            films = "rgb_array" in plain.metadata.get("render_modes", ())
        if films:
            constants["render_mode"] = "rgb_array"
        return gym.make(env_id, **constants)
    except (gym.error.Error, ImportError, TypeError) as error:
        if isinstance(error, TypeError) and (known := _keywords(env_id)):
            check_names(f"the constants of {env_id}", constants, known)
        unknown = isinstance(error, gym.error.UnregisteredEnv) and ":" not in env_id
        hint = f" If a module registers it, write MODULE:{env_id}." * unknown
        raise InputError(f"Can't make the environment {env_id!r}: {error}{hint}") from error


def frame_time(env: gym.Env, default_fps: float = 20) -> float:
    """[s] between the frames of a film. gymnasium allows a `render_fps` of None."""
    return 1 / (env.metadata.get("render_fps") or default_fps)


def _keywords(env_id: str) -> list[str]:
    """An environment's optional arguments, following `**keywords` up its base classes."""
    spec = gym.registry.get(env_id.rpartition(":")[2])
    if spec is None or (entry := spec.entry_point) is None:
        return []
    maker = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    names = []
    for link in getattr(maker, "__mro__", [maker]):
        parameters = inspect.signature(link).parameters.values()
        names += [p.name for p in parameters if p.default is not p.empty]
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return list(dict.fromkeys([*names, "max_episode_steps"]))


class Filmed(gym.Wrapper):
    """Keeps the `frames` of the last episode. A failed render costs the film, not the trial."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.frames: list[np.ndarray] = []
        self._filming, self._steps = env.render_mode == "rgb_array", 0
        step = getattr(env.unwrapped, "dt", None) or frame_time(env)  # Shimmy's fps is wrong
        self.stride = max(1, int(1 / step / FRAME_RATE))  # [steps] between frames
        self.metadata = {**env.metadata, "render_fps": 1 / (self.stride * step)}

    def reset(self, **options: Any) -> Any:
        outcome = self.env.reset(**options)
        self.frames, self._steps = [], 0
        self._shoot()
        return outcome

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._steps += 1
        if self._steps % self.stride == 0:
            self._shoot()
        return outcome

    def _shoot(self) -> None:
        if self._filming and len(self.frames) < MOST_FRAMES:
            try:
                self.frames.append(np.array(self.env.render()))
            except Exception as error:
                self._filming = False
                print(f"No GIF, since the environment can't render here: {error}")
