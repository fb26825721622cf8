"""Environments as the commands make them: by id, and filmed where they can be."""

from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.errors import InputError

CART_POLE = "mbrl/CartPoleSwingUp-v0"
MOST_FRAMES = 300  # of an episode: a longer clip makes a GIF too large to share


def make_env(env_id: str, **constants: Any) -> gym.Env:
    """The environment, set to render to arrays if it can."""
    try:
        with gym.make(env_id, **constants) as plain:
            films = "rgb_array" in plain.metadata.get("render_modes", ())
        if films:
            constants["render_mode"] = "rgb_array"
        return gym.make(env_id, **constants)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise InputError(f"Can't make the environment {env_id!r}: {error}") from error


class Filmed(gym.Wrapper):
    """Keeps the `frames` of the last episode. A failed render costs the film, not the trial."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.frames: list[np.ndarray] = []
        self._filming = env.render_mode == "rgb_array"

    def reset(self, **options: Any) -> Any:
        outcome = self.env.reset(**options)
        self.frames = []
        self._shoot()
        return outcome

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._shoot()
        return outcome

    def _shoot(self) -> None:
        if self._filming and len(self.frames) < MOST_FRAMES:
            try:
                self.frames.append(np.array(self.env.render()))
            except Exception as error:
                self._filming = False
                print(f"No GIF, since the environment can't render here: {error}")
