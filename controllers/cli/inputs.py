"""The files that a command line names: logs, demonstrations and saved policies."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from controllers.loading import load
from mbrl.core.errors import InputError
from mbrl.policies.base import Policy
from mbrl.system.episode import Episode


def files_of(log: Path) -> list[Path]:
    """a.csv+b.csv is two files. A plus that is part of a file's name stays there."""
    if os.path.exists(log):  # noqa: PTH110  Path.exists raises on a name that is too long
        return [log]
    text = str(log)
    for place in (i for i, letter in enumerate(text) if letter == "+"):
        if place and (first := Path(text[:place])).exists():
            return [first, *files_of(Path(text[place + 1 :]))]
    return [log]


def read_policy(path: Path) -> Policy:
    """A saved policy, or a saved learner's."""
    saved = load(path, light=False)
    policy = saved if isinstance(saved, Policy) else getattr(saved, "policy", None)
    if not isinstance(policy, Policy):
        raise InputError(f"{path} holds a {type(saved).__name__}, which has no policy.")
    return policy


def read_demonstration(path: Path) -> Episode:
    """A saved `Episode`, or an .npz file with `images` and `actions`.

    The last action is dropped if there is no image after it.
    """
    if path.suffix.lower() != ".npz":
        episode = load(path)
        if isinstance(episode, Episode) and episode.has_images and "image" in episode.observations:
            return episode
        raise InputError(f'{path} holds no Episode with observations {{"image": ...}}.')
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file)
            images, actions = np.atleast_1d(arrays["images"], arrays["actions"])
    except (KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Can't read {path} ({error}). Write it with "
            "np.savez(path, images=images, actions=actions)."
        ) from error
    return Episode({"image": images}, actions[:-1] if len(actions) == len(images) else actions)
