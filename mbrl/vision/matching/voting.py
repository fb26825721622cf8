"""Where a goal may be in an image: matches of features vote for a shift, a turn and a zoom.

Reference: Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.
"""

import itertools

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.vision.features import Features
from mbrl.vision.matching.warps import similarity

CELL = 8  # between the goal's descriptors, and of a bin of shifts [pixels]
TURNS, ZOOMS = np.linspace(-0.6, 0.6, 7), 1.2 ** np.arange(-3, 4)
NEAREST = 3  # matches for each cell of the goal
TEMPERATURE = 0.1  # of the softmax over correlations
FEWEST_CHANNELS = 32  # with fewer, a descriptor takes in its neighbours


def describe(features: Features, frame: np.ndarray) -> tuple[Array, Tensor]:
    """The places (h, w, 2) of a frame's cells [pixels], and their unit descriptors (h, w, c)."""
    image = torch.tensor(frame)[None].permute(0, 3, 1, 2).float() + 10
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
    cells = np.moveaxis(np.mgrid[:height, :width][::-1], 0, -1) + features.origin
    return cells * frame.shape[1] / width - 0.5, descriptors


def vote(
    goal: tuple[Array, Tensor], weights: Array, image: tuple[Array, Tensor], count: int
) -> list[tuple[float, Array]]:
    """The `count` likeliest warps (3, 3) from the goal to the image, each after its votes.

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
    shape = len(poses), 2 * half + 1, 2 * half + 1
    bins = np.ravel_multi_index((np.arange(len(poses))[:, None], x, y), shape)
    table = np.bincount(bins.ravel(), np.tile(votes, len(poses)), np.prod(shape)).reshape(shape)
    table = scipy.ndimage.gaussian_filter(table, 0.7, radius=1, axes=(1, 2))

    warps, left = [], votes.copy()
    for flat in np.argsort(-table.max(axis=0), axis=None)[: 12 * count]:
        x, y = divmod(flat, shape[2])
        pose = table[:, x, y].argmax()
        shift = CELL * complex(x - half, y - half)
        near = np.exp(-0.5 * abs((shifts[pose] - shift) / CELL) ** 2)
        if left @ near > 0.5 * votes @ near:  # or it is an earlier peak's flank
            shift = np.average(shifts[pose], weights=votes * near)
            turn, zoom = poses[pose]
            warps.append((votes @ near, similarity(centre, turn, zoom, (shift.real, shift.imag))))
            left[near > 0.2] = 0
        if len(warps) == count:
            break
    return warps
