"""A film of a servo at work: what it sees, its goal, and where its weights look."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import ImageDraw

from controllers.servoing.policy import ServoPolicy
from mbrl.learner.interaction import run_episode
from mbrl.pictures import GREEN, RED
from mbrl.vision.film import Filming, Views, enlarged, spotlight


def film(
    env: gym.Env, policy: ServoPolicy, seed: int | None = None, steps: int = 300
) -> list[np.ndarray]:
    """Run one episode of at most `steps`. Returns an RGB frame for each step, for `save_gif`."""
    origin, cells = policy.dynamics.features.origin, policy.weights.cells
    target = np.tensordot(cells.T, (np.indices(cells.shape).T + origin) / cells.shape)[::-1]

    def views(observation: Any) -> Views:
        view, goal = enlarged(observation["image"]), enlarged(observation["goal"])
        if (status := policy.status).state != "lost":
            x, y = (target + status.offset) * view.size
            ImageDraw.Draw(view).circle((x, y), 26, outline=GREEN if status.ok else RED, width=3)
        lit = spotlight(goal, np.sqrt(policy.weights.picture(goal.size, origin)))
        return {f"Camera: {status.state}": view, "Goal": goal, "Where it looks": lit}

    run_episode(filming := Filming(env, views), policy, seed=seed, steps=steps)
    return filming.frames
