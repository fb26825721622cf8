"""Where a goal may be in an image: a generalised Hough transform.

Matches of features vote for a shift, a turn and a zoom.
Reference: Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.
"""

import itertools

import numpy as np
import scipy.ndimage
import torch.nn.functional as F
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.features import Features, as_planes
from mbrl.vision.matching.warps import similarity

CELL = 8  # between the goal's descriptors, and of a bin of shifts [pixels]
TURNS, ZOOMS = np.linspace(-0.6, 0.6, 7), 1.2 ** np.arange(-3, 4)
NEAREST = 3  # matches for each cell of the goal
TEMPERATURE = 0.1  # of the softmax over correlations
FEWEST_CHANNELS = 32  # with fewer, a descriptor takes in its neighbours


def describe(features: Features, frame: np.ndarray) -> tuple[Array, Tensor]:
    """The places (h, w, 2) of a frame's cells [pixels], and their unit descriptors (h, w, c)."""
    image = as_planes(frame) + 10
    # Dividing each colour by its mean nearby takes out most of an uneven, coloured light.
    light = F.avg_pool2d(F.adaptive_avg_pool2d(image, 8), 5, 1, 2, count_include_pad=False)
    maps = features(0.45 * image / F.interpolate(light, image.shape[2:], mode="bilinear"))
    _, channels, height, width = maps.shape
    if channels < FEWEST_CHANNELS:
        around = F.unfold(F.pad(maps, [2] * 4, "replicate"), 5).view(channels, 25, height, width)
        maps = (around - around.mean(1, keepdim=True)).flatten(0, 1)[None]
    maps = maps[0].permute(1, 2, 0)
    spread = maps.std((0, 1))
    descriptors = F.normalize((maps - maps.mean((0, 1))) / (spread + spread.mean() + 1e-9), dim=-1)
    return features.places((height, width), frame.shape[1]), descriptors


def vote(
    goal: tuple[Array, Tensor], weights: Array, image: tuple[Array, Tensor], count: int
) -> list[Array]:
    """The `count` likeliest warps (3, 3) from the goal to the image, the likeliest first.

    Both are as from `describe`, but the goal's cells are in a row, with `weights` (n,).
    """
    (points, wanted), places = goal, image[0].reshape(-1, 2)
    # A match counts if it stands out both in the image and in the goal.
    odds = (wanted @ image[1].flatten(0, 1).T / TEMPERATURE).exp()
    mutual = odds / (odds.sum(0, keepdim=True) * odds.sum(1, keepdim=True)).sqrt()
    votes, nearest = (x.numpy() for x in mutual.topk(NEAREST, dim=1))
    votes = (votes * weights[:, None]).ravel()

    centre = np.average(points, axis=0, weights=weights)
    poses = list(itertools.product(TURNS, ZOOMS))
    factors = np.array([zoom * np.exp(1j * turn) for turn, zoom in poses])
    arms = ((points - centre) @ [1, 1j]).repeat(NEAREST)
    shifts = (places[nearest.ravel()] - centre) @ [1, 1j] - factors[:, None] * arms
    half = int(1.25 * places.max() / CELL)
    x, y = (
        np.rint(s / CELL + half).clip(0, 2 * half).astype(int) for s in (shifts.real, shifts.imag)
    )
    side = 2 * half + 1
    bins = (x * side + y) * len(poses) + np.arange(len(poses))[:, None]
    table = np.bincount(bins.ravel(), np.tile(votes, len(poses)), side**2 * len(poses))
    blur = scipy.ndimage.gaussian_filter1d(np.eye(side), 0.7, axis=0, radius=1)  # as a matrix
    table = blur @ (blur @ table.reshape(side, -1)).reshape(side, side, -1)

    warps, left = [], votes.copy()
    for flat in np.argsort(-table.max(axis=2), axis=None)[: 12 * count]:
        x, y = divmod(flat, side)
        pose = table[x, y].argmax()
        shift = CELL * complex(x - half, y - half)
        near = np.exp(-0.5 * abs((shifts[pose] - shift) / CELL) ** 2)
        if left @ near > 0.5 * votes @ near:  # or it is an earlier peak's flank
            shift = np.average(shifts[pose], weights=votes * near)
            turn, zoom = poses[pose]
            warps.append((votes @ near, similarity(centre, turn, zoom, (shift.real, shift.imag))))
            left[near > 0.2] = 0
        if len(warps) == count:
            break
    return [warp for _, warp in sorted(warps, key=lambda pair: -pair[0])]
