"""Template matching, for a robot that its colour doesn't tell from the objects.

Images here are differences from the background, (height, width, 3), so a template holds the
background round the robot too. That keeps it from matching inside a larger object.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage


def mean_template(views: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(side, side, 3), from images, each with the (row, column) of its robot's pixels (n, 2)."""
    reach = int(np.median([np.ptp(pixels, axis=0).max() for _, pixels in views]) / 2) + 2
    centres = [pixels.mean(0).round().astype(int) for _, pixels in views]
    patches = [_windows(image, reach)[*at] for (image, _), at in zip(views, centres, strict=True)]
    return np.mean(patches, axis=0)


def matched(
    template: np.ndarray, image: np.ndarray, mask: np.ndarray, regions: np.ndarray
) -> np.ndarray:
    """(n,): 1 for the robot's among the pixels of `mask`, which lie in these `regions` (n,).

    The best match is the robot, unless it is worse than the bare background would be.
    """
    reach, pixels = len(template) // 2, np.argwhere(mask)
    strength = np.abs(template).max(2)
    body = strength > 0.2 * strength.max()
    rows, columns = np.nonzero(ndimage.binary_dilation(body))
    patches = _windows(image, reach)[pixels[:, :1], pixels[:, 1:], rows, columns]
    errors = np.square(patches - template[rows, columns]).sum((1, 2))
    if errors.min(initial=np.inf) > np.square(template).sum():
        return np.zeros(len(pixels))
    offsets = (pixels - pixels[errors.argmin()]).clip(-reach - 1, reach + 1) + reach + 1
    # Perspective changes its size, so a region that fits into the template is all robot.
    alone = np.bincount(regions, ((offsets == 0) | (offsets > len(template))).any(1)) == 0
    return (np.pad(body, 1)[*offsets.T] | alone[regions]).astype(float)


def _windows(image: np.ndarray, reach: int) -> np.ndarray:
    """(height, width, side, side, 3): a view of the patch round each pixel."""
    padded = np.pad(image, [(reach, reach), (reach, reach), (0, 0)])
    return sliding_window_view(padded, (2 * reach + 1, 2 * reach + 1, 3))[:, :, 0]
