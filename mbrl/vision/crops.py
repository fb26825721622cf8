"""Crops that turn with a pose in the image, so that whatever reads them is rotation-equivariant.

A pose is (right, down, angle): a place from −1 to 1 across the image, and a clockwise angle [rad].
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.core.errors import InputError, as_array

SIDE = 64  # images are resized to this [pixels]
FINE, COARSE = 14, 9  # samples along a side of the two crops
CONTEXT = 2.5  # how many times as wide the coarse crop is
SIZE = FINE**2 + COARSE**2


def relief(image: Any) -> Tensor:
    """How far each pixel is from the background, (SIDE, SIDE), with the object at about 1.

    The image is square, of heights, depths or colours, in any unit. The background is its median,
    so it must be plain and fill over half of it. An image with nothing on it gives zeros.
    """
    array = np.atleast_3d(as_array("An image", image, finite=False))
    if array.ndim != 3 or array.shape[0] != array.shape[1] or len(array) < 16:
        raise InputError(
            "An image must be square, of at least 16 pixels a side, with shape (side, side) or "
            f"(side, side, channels), not {np.shape(image)}. Crop it to the workspace."
        )
    distance = np.linalg.norm(array - np.median(array, (0, 1)), axis=2)
    resized = functional.adaptive_avg_pool2d(torch.from_numpy(distance)[None], SIDE)
    peak = functional.avg_pool2d(resized, 3, 1).max()  # one stray pixel mustn't set the scale
    return (resized[0] / peak.clamp(min=1e-12)).float()


def rotated_crops(image: Tensor, poses: Tensor, width: float) -> Tensor:
    """A fine and a coarse crop of `image` (side, side) about each of `poses` (n, 3): (n, SIZE).

    The fine one is `width` wide, as a share of the image. Outside the image there are zeros.
    """
    blurred = functional.avg_pool2d(functional.pad(image, [3] * 4)[None], 7, 1)[0]
    cos, sin = poses[:, 2].cos(), poses[:, 2].sin()
    axes = torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2)
    crops: list[Tensor] = []
    for source, count, reach in (image, FINE, width), (blurred, COARSE, CONTEXT * width):
        line = torch.linspace(-reach, reach, count, dtype=image.dtype, device=image.device)
        points = poses[:, None, :2] + torch.cartesian_prod(line, line) @ axes
        crops += functional.grid_sample(source[None, None], points[None], align_corners=False)[0]
    return torch.cat(crops, 1)


def mirrorings() -> Tensor:
    """Indices (4, SIZE) that give a crop itself, and mirrored in its x, its y, and both."""
    fine, coarse = torch.arange(SIZE).split([FINE**2, COARSE**2])
    grids = fine.view(FINE, FINE), coarse.view(COARSE, COARSE)
    flips = (), (0,), (1,), (0, 1)
    return torch.stack([torch.cat([grid.flip(axes).ravel() for grid in grids]) for axes in flips])
