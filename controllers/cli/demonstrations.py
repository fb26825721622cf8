"""Reading a recording of images and actions."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from controllers.loading import load
from mbrl.core.errors import InputError
from mbrl.system.episode import Episode


def read_recording(path: Path) -> Episode:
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
