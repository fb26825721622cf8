"""A camera's impulse response: the dead time of its buffers, and the lag of its motors."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from mbrl.core.errors import Array
from mbrl.models.regressors.bilinear import Bilinear, as_rows
from mbrl.vision.frames import thumbnail

MOST_DELAY = 3  # [steps]
LAGS = 0.0, 0.4, 0.7  # the share of its last speed that a motor keeps for another step
LENGTH = 12  # of a response [steps]
FEWEST_STEPS, MOST_STEPS = 100, 400
MARGIN = 0.98  # a late response must bring the error down to this share of a prompt one's
PROMPT = np.ones(1)


def delayed(efforts: Array, response: Array) -> Array:
    """The efforts (T, m) of an episode from rest, as they show in each step's change of image."""
    if not len(efforts):
        return efforts
    return np.stack([np.convolve(response, u)[: len(u)] for u in efforts.T], axis=1)


def response_of_frames(clips: Sequence[Sequence[np.ndarray]], efforts: Sequence[Array]) -> Array:
    """The share of an effort that shows after 0, 1, ... further steps; they add up to 1.

    Of a few delays and lags, it is the one with which a bilinear model of thumbnails fits best.
    """
    if sum(map(len, efforts)) < FEWEST_STEPS:
        return PROMPT
    small = [torch.tensor(np.array([thumbnail(frame) for frame in clip])) for clip in clips]
    small = [F.avg_pool2d(clip.movedim(3, 1), 4).flatten(2).mT.float() / 255 for clip in small]
    maps = torch.cat([clip[:-1] for clip in small])[-MOST_STEPS:]
    changes = torch.cat([clip.diff(dim=0) for clip in small])[-MOST_STEPS:].flatten(1)

    def error(response: Array) -> float:
        u = np.vstack([delayed(e, response) for e in efforts])[-MOST_STEPS:]
        model, x = Bilinear([(8, 8)], 3, u.shape[1]), as_rows(maps, u)
        model.accumulate(x, changes)
        return float((model.solve().predict(x) - changes).square().sum())

    return _best(error, LAGS)


def response_of_motions(motions: Sequence[Array], efforts: Sequence[Array]) -> Array:
    """The same from how the image moved in each step, (T, k), with NaN if unknown."""
    moved = np.vstack(motions)
    known = np.isfinite(moved).all(axis=1)
    if known.sum() < FEWEST_STEPS / 2:
        return PROMPT

    def error(response: Array) -> float:
        u = np.vstack([delayed(e, response) for e in efforts])[known]
        residuals = moved[known] - u @ np.linalg.lstsq(u, moved[known])[0]
        return float(np.linalg.norm(residuals, axis=1).sum())

    return _best(error, np.arange(0, 0.85, 0.1))


def _best(error: Callable[[Array], float], lags: Iterable[float]) -> Array:
    responses = [_response(*pair) for pair in itertools.product(range(MOST_DELAY + 1), lags)]
    errors = np.array([error(response) for response in responses])
    errors[0] *= MARGIN
    return responses[errors.argmin()]


def _response(delay: int, lag: float) -> Array:
    shares = np.trim_zeros(np.r_[np.zeros(delay), lag ** np.arange(LENGTH - delay)], "b")
    return shares / shares.sum()
