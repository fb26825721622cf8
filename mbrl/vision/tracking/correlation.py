"""Normalised cross-correlation of feature maps: where the goal's content has gone.

A linear model of a map holds for about one cell of motion. The search takes out the larger part
of a displacement, so that the model has only the rest to explain.
"""

import numpy as np
import scipy.ndimage
import torch
from torch import Tensor

from mbrl.core.errors import Array

BREADTH = 1.2  # over which a peak's centre is judged [cells]


class Correlator:
    """Correlates a template at p with maps at p + s, for every shift s.

    Args:
        windows: (n, h, w) weights over p. Each gives its own correlations.
        channels: (c,) weights.

    Attributes:
        shifts: (2h − 1, 2w − 1, 2) in rows and columns [cells], with zero in the middle.
    """

    def __init__(self, windows: Array, channels: Array) -> None:
        _, height, width = windows.shape
        self.shifts = np.moveaxis(np.mgrid[1 - height : height, 1 - width : width], 0, -1).copy()
        self._used = torch.tensor(np.flatnonzero(windows.any(axis=0)))
        self._windows = torch.tensor(windows).float().flatten(1)[:, self._used]
        self._channels = torch.tensor(channels).float().sqrt()
        cells = (torch.arange(height)[:, None] * (2 * width - 1) + torch.arange(width)).flatten()
        self._numbers = cells - cells[self._used, None] + cells[-1]  # of the shift from p to q

    def __call__(self, template: Tensor, maps: Tensor) -> Array:
        """Correlations (n, 2h − 1, 2w − 1), of a template and maps that are both (h, w, c)."""
        a, b = template.flatten(0, 1), maps.flatten(0, 1)
        a, b = (a[self._used] - a.mean(0)) * self._channels, (b - b.mean(0)) * self._channels
        own = (self._windows @ a.square().sum(1))[:, None]
        # The floor keeps a faint pattern, or a sliver at the edge, from passing for a match.
        other = self._by_shift(b.square().sum(1).expand(len(a), -1)).maximum(own / 4)
        scores = self._by_shift(a @ b.T) / (own * other).sqrt().clamp(min=1e-12)
        return scores.double().numpy().reshape(-1, *self.shifts.shape[:2])

    def _by_shift(self, pairs: Tensor) -> Tensor:
        """Each window's sum of the entries (p, q) that are one shift apart."""
        table = pairs.new_zeros(len(pairs), self.shifts.size // 2)
        return self._windows @ table.scatter_(1, self._numbers, pairs)


def peak_shifts(scores: Array, peaks: np.ndarray) -> Array:
    """The shifts (n, 2) of peaks in `scores` (n, a, b), to a fraction of a cell, by parabolas.

    `peaks` (n,) are indices into each flattened table.
    """
    count, height, width = scores.shape
    neighbours = peaks[:, None] + np.multiply.outer([-1, 0, 1], [width, 1])[:, None]
    before, peak, after = scores.take(
        neighbours + height * width * np.arange(count)[:, None], mode="clip"
    )
    offsets = (after - before) / (2 * np.maximum(2 * peak - before - after, 1e-9))
    return np.transpose(divmod(peaks, width)) - [height // 2, width // 2] + offsets.clip(-0.5, 0.5)


def peak_centre(scores: Array, peak: int) -> Array:
    """The shift (2,) to the centre of the broad peak of `scores` (a, b) at this flat index.

    A target that has turned matches best at one end, but fairly well all along.
    """
    smooth = scipy.ndimage.gaussian_filter(scores.clip(0), BREADTH)
    near = tuple(slice(max(i - 1, 0), i + 2) for i in divmod(peak, scores.shape[1]))
    around = np.full_like(smooth, -1)
    around[near] = smooth[near]
    return peak_shifts(smooth[None], around.argmax()[None])[0]


def shifted(maps: Tensor, shift: Array, outside: Tensor) -> Tensor:
    """`maps` (h, w, c) at p + shift, interpolated. Beyond their edge `outside` (h, w, c) shows."""
    rows, columns = (
        torch.tensor((1 - abs(np.arange(n)[:, None] + s - np.arange(n))).clip(0)).float()
        for n, s in zip(maps.shape, shift, strict=False)
    )
    unseen = 1 - torch.outer(rows.sum(1), columns.sum(1))[..., None]
    return (columns @ (rows @ maps.flatten(1)).view(maps.shape)).addcmul_(unseen, outside)
