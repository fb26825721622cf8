"""A film of a servo at work: what it sees, its goal, and where its weights look."""

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from controllers.servoing.policy import ServoPolicy, ServoStatus
from mbrl.learner.interaction import run_episode
from mbrl.pictures import GREEN, RED, caption, side_by_side
from mbrl.vision.frames import as_frame

WIDTH = 224  # of each panel [pixels]
DIM = 0.2  # the brightness of what has no weight


def film(
    env: gym.Env, policy: ServoPolicy, seed: int | None = None, steps: int = 300
) -> list[np.ndarray]:
    """Run one episode of at most `steps`. Returns an RGB frame for each step, for `save_gif`."""
    episode = run_episode(env, policy, seed=seed, steps=steps)
    pyramid, cells = policy.dynamics.pyramid, policy.weights.cells
    centres = (np.indices(cells.shape).T + pyramid.features.origin) / cells.shape
    target = np.tensordot(cells.T, centres)[::-1]

    policy.reset()
    panels = []
    for t, action in enumerate(episode.actions):
        observation = {key: frames[t] for key, frames in episode.observations.items()}
        policy(observation)
        policy.applied(action)
        view, goal = _enlarged(observation["image"]), _enlarged(observation["goal"])
        _ring(view, target, policy.status)
        panels.append(
            [
                caption(np.asarray(view), f"Camera: {policy.status.state}"),
                caption(np.asarray(goal), "Goal"),
                caption(_spotlight(goal, policy), "Where it looks"),
            ]
        )
    return side_by_side(list(zip(*panels, strict=True)))


def _enlarged(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(as_frame("A frame", frame))
    return image.resize((WIDTH, WIDTH * image.height // image.width), Image.Resampling.BILINEAR)


def _ring(view: Image.Image, target: np.ndarray, status: ServoStatus) -> None:
    if status.state != "lost":
        x, y = (target + status.offset) * view.size
        colour = GREEN if status.ok else RED
        ImageDraw.Draw(view).ellipse([x - 26, y - 26, x + 26, y + 26], outline=colour, width=3)


def _spotlight(goal: Image.Image, policy: ServoPolicy) -> np.ndarray:
    light = np.sqrt(policy.weights.picture(goal.size, policy.dynamics.features.origin))
    return (np.asarray(goal) * (DIM + (1 - DIM) * light[..., None])).astype(np.uint8)
