"""Pictures of what a demonstration taught, and of the policy at work."""

import io

import gymnasium as gym
import numpy as np
from PIL import Image

from controllers.imitation.demonstration import Demonstration, Keyframe
from controllers.imitation.policy import ImitationPolicy
from mbrl.core.storage import PathLike, write_atomically
from mbrl.learner.interaction import run_episode
from mbrl.pictures import caption, side_by_side
from mbrl.vision.frames import as_frame

HEIGHT = 224  # of each panel [pixels]
DIM = 0.35  # the brightness of what isn't the object


def plot_keyframes(path: PathLike, demonstration: Demonstration) -> None:
    """Save the keyframes in a row as a PNG file, with what is taken for the object lit."""
    panels = [
        [caption(_lit(demonstration, key), f"Step {key.step}")] for key in demonstration.keyframes
    ]
    content = io.BytesIO()
    Image.fromarray(side_by_side(panels)[0]).save(content, "PNG")
    write_atomically(path, content.getvalue())


def film(env: gym.Env, policy: ImitationPolicy, seed: int | None = None) -> list[np.ndarray]:
    """Run one episode. Returns an RGB frame for each step, for `save_gif`."""
    goals = [_lit(policy.demonstration, key) for key in policy.demonstration.keyframes]
    panels = []

    class Filming(gym.Wrapper):
        def step(self, action: np.ndarray) -> tuple:
            outcome, status = self.env.step(action), policy.status
            views = {
                f"Camera: {status.state}": outcome[0]["image"],
                f"Keyframe {status.keyframe + 1} of {len(goals)}": goals[status.keyframe],
            }
            if self.render_mode == "rgb_array":
                views = {"Scene": self.render(), **views}
            panels.append([caption(_resized(view), title) for title, view in views.items()])
            return outcome

    run_episode(Filming(env), policy, seed=seed)
    return side_by_side(list(zip(*panels, strict=True)))


def _lit(demonstration: Demonstration, key: Keyframe) -> np.ndarray:
    light = np.where(demonstration.mask(key), 1, DIM)[..., None]
    return _resized((key.frame * light).astype(np.uint8))


def _resized(frame: np.ndarray) -> np.ndarray:
    image = Image.fromarray(as_frame("A frame", frame))
    return np.asarray(image.resize((HEIGHT * image.width // image.height, HEIGHT)))
