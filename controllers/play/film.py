"""Trying a policy on goal images, and a film of that: what it sees, its goal, and what it finds."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from controllers.play.policy import PlayPolicy
from mbrl.core.progress import report
from mbrl.learner.interaction import LastInfo, run_episode
from mbrl.pictures import BLUE, ORANGE, caption, side_by_side
from mbrl.vision.frames import as_frame, at_size

WIDTH = 224  # of each panel [pixels]


def attempts(
    env: gym.Env, policy: PlayPolicy, episodes: int, steps: int | None = None
) -> pd.DataFrame:
    """A row for each episode, with the policy's last `state`.

    `is_success` and `distance` are there if the environment's last `info` has them.
    """
    watched, rows = LastInfo(env), []
    for seed in range(episodes):
        report("Trying goal images", seed / episodes)
        run_episode(watched, policy, seed=seed, steps=steps)
        truth: dict[str, Any] = {
            k: watched.info[k] for k in ("is_success", "distance") if k in watched.info
        }
        rows.append({"seed": seed, "state": policy.status.state, **truth})
    return pd.DataFrame(rows)


def film(
    env: gym.Env, policy: PlayPolicy, seed: int | None = None, steps: int = 300
) -> list[np.ndarray]:
    """Run one episode, until soon after the goal is reached. Returns RGB frames, for `save_gif`."""
    episode, panels, reached = run_episode(env, policy, seed=seed, steps=steps), [], 0
    policy.reset()
    for t, action in enumerate(episode.actions):
        image, goal = (episode.observations[key][t] for key in ("image", "goal"))
        policy({"image": image, "goal": goal})
        policy.applied(action)
        views = {f"Camera: {policy.status.state}": image, "Goal": goal}
        row = [caption(np.asarray(_enlarged(frame)), text) for text, frame in views.items()]
        panels.append([*row, caption(_findings(policy, image), "What it finds")])
        if (reached := (reached + 1) * (policy.status.state == "reached")) > 8:
            break
    return side_by_side(list(zip(*panels, strict=True)))


def _enlarged(frame: np.ndarray, height: int | None = None) -> Image.Image:
    image = Image.fromarray(as_frame("A frame", frame))
    size = WIDTH, height or WIDTH * image.height // image.width
    return image.resize(size, Image.Resampling.NEAREST)


def _findings(policy: PlayPolicy, image: np.ndarray) -> np.ndarray:
    """The robot's pixels in blue and the objects' in orange, with a ring round each goal."""
    full = _enlarged(image)
    if policy.scene is None:
        return np.full_like(full, 240)
    segmenter = policy.scene.segmenter
    height, width = segmenter.threshold.shape
    pixels = segmenter.foreground(at_size("The image", image, (height, width)))
    masks, centre = np.full((height, width, 3), 240, np.uint8), complex(width, height) / 2
    for shares, colour in (pixels.robot, BLUE), (pixels.objects, ORANGE):
        z = pixels.places[shares > 0.5] + centre
        masks[z.imag.astype(int), z.real.astype(int)] = list(bytes.fromhex(colour[1:]))
    view, r = _enlarged(masks, full.height), segmenter.radius
    for z in (r * policy.scene.goals + centre) * WIDTH / width:
        ImageDraw.Draw(view).circle((z.real, z.imag), r * WIDTH / width, outline="black", width=2)
    return np.asarray(view)
