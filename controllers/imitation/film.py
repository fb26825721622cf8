"""Pictures of what a demonstration taught, and of the policy at work."""

import io
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from controllers.imitation.demonstration import Demonstration
from controllers.imitation.policy import ImitationPolicy
from mbrl.core.storage import PathLike, write_atomically
from mbrl.learner.interaction import run_episode
from mbrl.vision.film import Filming, Views, panels, spotlight


def plot_keyframes(path: PathLike, demonstration: Demonstration) -> None:
    """Save the keyframes in a row as a PNG file, with what is taken for the object lit."""
    titles, content = [f"Step {key.step}" for key in demonstration.keyframes], io.BytesIO()
    row = panels(dict(zip(titles, _lit(demonstration), strict=True)))
    Image.fromarray(row).save(content, "PNG")
    write_atomically(path, content.getvalue())


def film(env: gym.Env, policy: ImitationPolicy, seed: int | None = None) -> list[np.ndarray]:
    """Run one episode. Returns an RGB frame for each step, for `save_gif`."""
    goals = _lit(policy.demonstration)

    def views(observation: Any) -> Views:
        state, number = policy.status.state, policy.status.keyframe
        return {
            **({"Scene": env.render()} if env.render_mode == "rgb_array" else {}),
            f"Camera: {state}": observation["image"],
            f"Keyframe {number + 1} of {len(goals)}": goals[number],
        }

    run_episode(filming := Filming(env, views), policy, seed=seed)
    return filming.frames


def _lit(demonstration: Demonstration) -> list[np.ndarray]:
    return [spotlight(key.frame, demonstration.mask(key)) for key in demonstration.keyframes]
