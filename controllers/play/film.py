"""Trying a policy on goal images, and a film of that: what it sees, its goal, and what it finds."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image, ImageColor, ImageDraw

from controllers.play.policy import PlayPolicy
from mbrl.core.progress import report
from mbrl.learner.interaction import LastInfo, run_episode
from mbrl.pictures import BLUE, ORANGE
from mbrl.vision.film import Filming, Views, enlarged
from mbrl.vision.frames import at_size

LINGER = 9  # [steps] that a film goes on showing a reached goal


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
    states = []

    def views(observation: Any) -> Views:
        states.append(policy.status.state)
        image, goal = observation["image"], observation["goal"]
        found = _findings(policy, image)
        return {f"Camera: {states[-1]}": image, "Goal": goal, "What it finds": found}

    run_episode(filming := Filming(env, views), policy, seed=seed, steps=steps)
    ends = (t for t in range(LINGER, len(states)) if {*states[t - LINGER : t]} == {"reached"})
    return filming.frames[: next(ends, None)]


def _findings(policy: PlayPolicy, image: np.ndarray) -> Image.Image:
    """The robot's pixels in blue and the objects' in orange, with a ring round each goal."""
    if policy.scene is None:
        return enlarged(np.full(np.shape(image), 240, np.uint8))
    segmenter = policy.scene.segmenter
    height, width = segmenter.threshold.shape
    pixels = segmenter.foreground(at_size("The image", image, (height, width)))
    masks, centre = np.full((height, width, 3), 240, np.uint8), complex(width, height) / 2
    for shares, colour in (pixels.robot, BLUE), (pixels.objects, ORANGE):
        z = pixels.places[shares > 0.5] + centre
        masks[z.imag.astype(int), z.real.astype(int)] = ImageColor.getrgb(colour)
    view = enlarged(masks)
    scale, radius = view.width / width, segmenter.radius
    for z in scale * (radius * policy.scene.goals + centre):
        ImageDraw.Draw(view).circle((z.real, z.imag), scale * radius, outline="black", width=2)
    return view
