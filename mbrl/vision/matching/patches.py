"""Lucas–Kanade alignment of small patches, blind to how their colours have changed.

Each channel of the image is regressed on the three channels of the goal's patch, and on a plane.
That absorbs uneven, coloured light, or a new colour behind an object's edge. The shift is fitted to
what is left (the project-out algorithm: Baker, Gross and Matthews, "Lucas-Kanade 20 Years On",
part 3, 2003).
"""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array

SIDE = 8  # of a patch [pixels of its level]
BLUR = 0.8  # against noise and jagged edges [pixels of a level]
PATCHES = 400  # at the finest level, before the plain ones are dropped
FAINTEST = 1.2  # the least contrast of a patch, as a standard deviation [grey levels]
FREEDOM = 10.0  # the independent errors in a patch, whose pixels are blurred together
MISFIT = 0.02  # the share of a patch's variance that even a true match may leave unexplained
EXPLAINED = 0.6, 0.9  # between these shares, a match goes from worthless to full weight
ALIKE = 0.8, 0.4  # the least share explained, and the least plain correlation, of the same thing
CORNER = 0.05  # the lesser curvature of a clear corner, over its variance [1/pixel²]
PLANE = np.vstack([np.ones(SIDE**2), np.indices((SIDE, SIDE)).reshape(2, -1)])


def image_pyramid(frame: np.ndarray, levels: int) -> list[np.ndarray]:
    """Blurred images (h, w, 3) float32. Pixel p of level l lies at 2ˡ p in the frame."""
    images = []
    for _ in range(levels):
        blurred = scipy.ndimage.gaussian_filter(
            frame, BLUR, output=np.float32, mode="nearest", radius=2, axes=(0, 1)
        )
        images.append(blurred)
        frame = blurred[::2, ::2]
    return images


@dataclass(frozen=True)
class Alignment:
    """Where n patches are in an image.

    Attributes:
        seen: (n, 2) their centres (x, y) [pixels of the frame].
        information: (n, 2, 2) the inverse covariance of those; zero without a match.
        visible: (n,) whether each is in view,
        alike: (n,) and whether it looks there as it does in the goal.
    """

    seen: Array
    information: Array
    visible: np.ndarray
    alike: np.ndarray


class Patches:
    """The patches of one level of the goal's pyramid that have something to show.

    Args:
        mask: (h, w) in [0, 1] at that level: how much each pixel counts.

    Attributes:
        points: (n, 2) their centres (x, y) [pixels of the frame].
        distinct: (n,) from 0 for a straight edge, which many places match, to 1 for a corner.
    """

    def __init__(self, image: np.ndarray, mask: np.ndarray, level: int) -> None:
        self.scale = 2**level
        stride = int(np.clip(np.sqrt(mask.sum() * self.scale / PATCHES), 2, SIDE))
        down, across = np.gradient(image, axis=(0, 1))
        layers = np.dstack([image, across, down])
        rows, columns = (
            np.arange((n - SIDE) % stride // 2, n - SIDE + 1, stride) for n in mask.shape
        )
        top, left = (a.ravel() for a in np.meshgrid(rows, columns, indexing="ij"))
        weights = sliding_window_view(mask, (SIDE, SIDE))[top, left].reshape(-1, 1, SIDE**2)
        inside = weights.mean((1, 2)) > 0.4
        top, left, weights = top[inside], left[inside], weights[inside]

        cut = sliding_window_view(layers, (SIDE, SIDE), (0, 1))[top, left].reshape(-1, 9, SIDE**2)
        planes = np.linalg.inv(np.linalg.cholesky((PLANE * weights) @ PLANE.T)) @ PLANE
        cut = cut - (cut * weights) @ planes.mT @ planes
        scatter = (cut[:, :3] * weights) @ cut[:, :3].mT
        vivid = np.trace(scatter, axis1=1, axis2=2) > 3 * weights.sum((1, 2)) * FAINTEST**2
        cut, weights, scatter, planes = (x[vivid] for x in (cut, weights, scatter, planes))
        self.points = self.scale * (np.c_[left, top][vivid] + (SIDE - 1) / 2)

        # An orthonormal basis of each patch's colours, and its slopes less their part in it.
        self._colours = np.linalg.cholesky(scatter + 1e-3 * np.eye(3))
        whitened = np.linalg.inv(self._colours)[:, None] @ cut.reshape(-1, 3, 3, SIDE**2)
        basis, slopes = whitened[:, 0], whitened[:, 1:].reshape(-1, 6, SIDE**2)
        slopes = slopes - (slopes * weights) @ basis.mT @ basis
        self._curvatures = (slopes * weights) @ slopes.mT
        raw = (self._colours[:, None] @ slopes.reshape(-1, 2, 3, SIDE**2)) * np.sqrt(
            weights[:, None]
        )
        raw = raw.reshape(-1, 2, 3 * SIDE**2)
        lesser = np.linalg.eigvalsh(raw @ raw.mT)[:, 0] / np.trace(scatter, axis1=1, axis2=2)
        self.distinct = (lesser / CORNER).clip(0, 1)
        filters = np.hstack([basis, slopes, planes, np.ones_like(weights)]) * weights
        self._filters = np.ascontiguousarray(filters, np.float32)
        self._share = min(stride / SIDE, 1) ** 2  # overlapping patches say the same thing

    def align(self, image: np.ndarray, starts: Array, slopes: Array) -> Alignment:
        """Search near `starts` (n, 2) in that level of an image.

        `slopes` (n, 2, 2) say how the view has turned and stretched each patch.
        """
        seen, curvature = starts / self.scale, np.zeros((len(starts), 2, 2))
        mixing, variance = np.zeros((len(starts), 3, 3)), np.zeros(len(starts))
        slopes = np.ascontiguousarray(slopes)
        _align(image, self._filters, self._curvatures, slopes, seen, curvature, mixing, variance)
        in_view, variance = variance > 0, variance.clip(1e-9)
        explained = np.square(mixing).sum((1, 2)) / variance
        trust = np.interp(explained, EXPLAINED, [0, FREEDOM * self._share]) * in_view
        trust /= ((1 - explained).clip(0) + MISFIT) * variance * self.scale**2
        own = np.square(self._colours).sum((1, 2))
        likeness = (mixing * self._colours).sum((1, 2)) / np.sqrt(own * variance)
        alike = in_view & (explained > ALIKE[0]) & (likeness > ALIKE[1])
        return Alignment(self.scale * seen, curvature * trust[:, None, None], in_view, alike)


@compiled
def _align(image, filters, curvatures, slopes, seen, curvature, mixing, variance):  # type: ignore[no-untyped-def]
    """Gauss–Newton steps on `seen`, in place. The last three arrays are filled in."""
    patch = np.empty((6, SIDE * SIDE), np.float32)  # the colours, then their squares
    moments = np.empty((6, 13), np.float32)
    for i in range(len(seen)):
        (a, b), (c, d) = slopes[i]
        for _ in range(6):
            variance[i] = 0
            if not _sample(image, seen[i, 0], seen[i, 1], a, b, c, d, patch):
                break
            np.dot(patch, filters[i].T, moments)
            xx = xy = yy = pull_x = pull_y = 0.0
            for channel in range(3):
                m = moments[channel]
                variance[i] += moments[3 + channel, 12] - m[9] ** 2 - m[10] ** 2 - m[11] ** 2
                for j in range(3):
                    mixing[i, channel, j] = m[j]
                    pull_x -= m[j] * m[3 + j]
                    pull_y -= m[j] * m[6 + j]
                    for k in range(3):
                        xx += m[j] * m[k] * curvatures[i, j, k]
                        xy += m[j] * m[k] * curvatures[i, j, 3 + k]
                        yy += m[j] * m[k] * curvatures[i, 3 + j, 3 + k]
            variance[i] = max(variance[i], 1e-3)
            # From the goal's axes to the image's.
            e, f, g, h = d, -b, -c, a
            scale = (a * d - b * c) ** -2
            curvature[i, 0, 0] = scale * (e * e * xx + 2 * e * g * xy + g * g * yy)
            curvature[i, 1, 1] = scale * (f * f * xx + 2 * f * h * xy + h * h * yy)
            curvature[i, 0, 1] = scale * (e * f * xx + (e * h + f * g) * xy + g * h * yy)
            curvature[i, 1, 0] = curvature[i, 0, 1]
            # The damping keeps a patch from sliding along a straight edge.
            damping = 0.02 * (xx + yy) + 1e-9
            xx, yy = xx + damping, yy + damping
            step_x = (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy)
            step_y = (xx * pull_y - xy * pull_x) / (xx * yy - xy * xy)
            length = np.hypot(step_x, step_y)
            seen[i, 0] += (a * step_x + b * step_y) / max(length, 1)
            seen[i, 1] += (c * step_x + d * step_y) / max(length, 1)
            if length < 0.1:
                break


@compiled
def _sample(image, x, y, a, b, c, d, patch):  # type: ignore[no-untyped-def]
    """Interpolate the patch round (x, y), less the colour there. False if it isn't in view."""
    height, width, half = image.shape[0], image.shape[1], (SIDE - 1) / 2
    reach_x, reach_y = half * (abs(a) + abs(b)) - 1, half * (abs(c) + abs(d)) - 1
    if not (max(reach_x, 0) <= x <= width - 1 - max(reach_x, 0)):
        return False
    if not (max(reach_y, 0) <= y <= height - 1 - max(reach_y, 0)):
        return False
    middle = image[int(y), int(x)]
    for row in range(SIDE):
        for column in range(SIDE):
            u = min(max(x + a * (column - half) + b * (row - half), 0), width - 1.001)
            v = min(max(y + c * (column - half) + d * (row - half), 0), height - 1.001)
            left, top = np.uint32(u), np.uint32(v)
            s, t = np.float32(u - left), np.float32(v - top)
            for k in range(3):
                above, below = image[top, left, k], image[top + 1, left, k]
                above += s * (image[top, left + 1, k] - above)
                below += s * (image[top + 1, left + 1, k] - below)
                value = above + t * (below - above) - middle[k]
                patch[k, row * SIDE + column] = value
                patch[3 + k, row * SIDE + column] = value * value
    return True
