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

from mbrl.core.compiling import allocating, compiled, internal
from mbrl.core.errors import Array

SIDE = 8  # of a patch [pixels of its level]
BLUR = 0.8  # against noise and jagged edges [pixels of a level]
PATCHES = 400  # at the finest level, before the plain ones are dropped
FAINTEST = 1.2  # the least contrast of a patch, as a standard deviation [grey levels]
SAMPLES = 10.0  # the independent errors in a patch, whose pixels are blurred together
MODEL_ERROR = 0.02  # the share of a patch's variance that even a true match may leave unexplained
EXPLAINED = 0.6, 0.9  # between these shares, a match goes from worthless to full weight
ALIKE = 0.8, 0.4  # the least share explained, and the least plain correlation, of the same thing
CORNER = 0.05  # the lesser curvature of a clear corner, over its variance [1/pixel²]
RIDGE = 1e-3  # on the colours' scatter, which is singular in a grey image
PLANE = np.vstack([np.ones(SIDE**2), np.indices((SIDE, SIDE)).reshape(2, -1)])
HALF = (SIDE - 1) / 2
DOWN, ACROSS = PLANE[1:] - HALF  # each pixel's place in its patch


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
        corners, weights = _grid(mask, stride)
        layers = np.dstack([image, *np.gradient(image, axis=(1, 0))])
        gram = _grams(layers, corners, weights)
        root = np.linalg.cholesky(gram[:, :6, :6] + np.diag([0, 0, 0, RIDGE, RIDGE, RIDGE]))
        contrast = np.square(root[:, 3:, 3:]).sum((1, 2)) - 3 * RIDGE
        vivid = contrast > 3 * weights.sum(1) * FAINTEST**2
        corners, weights, gram, root = (part[vivid] for part in (corners, weights, gram, root))
        self.points, self._colours = self.scale * (corners + HALF), root[:, 3:, 3:]

        # The filters, as coefficients on a patch's signals: an orthonormal basis of the plane and
        # the colours, the whitened slopes less their part in that, and a plain sum.
        rows = np.zeros((len(corners), 13, 12))
        rows[:, :6, :6], rows[:, 12, 0] = np.linalg.inv(root), 1
        rows[:, 6:9, 6:9] = rows[:, 9:12, 9:] = rows[:, 3:6, 3:6]
        basis, slopes = rows[:, :6], rows[:, 6:12]
        slopes -= slopes @ gram @ basis.mT @ basis
        self._filters = _filters(layers, corners, weights, rows)
        self._curvatures = slopes @ gram @ slopes.mT

        metric, blocks = self._colours.mT @ self._colours, self._curvatures.reshape(-1, 2, 3, 2, 3)
        lesser = np.linalg.eigvalsh(np.einsum("naibj,nij->nab", blocks, metric))[:, 0]
        self.distinct = (lesser / contrast[vivid] / CORNER).clip(0, 1)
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
        weight = np.interp(explained, EXPLAINED, [0, SAMPLES * self._share]) * in_view
        weight /= ((1 - explained).clip(0) + MODEL_ERROR) * variance * self.scale**2
        own = np.square(self._colours).sum((1, 2))
        likeness = (mixing * self._colours).sum((1, 2)) / np.sqrt(own * variance)
        alike = in_view & (explained > ALIKE[0]) & (likeness > ALIKE[1])
        return Alignment(self.scale * seen, curvature * weight[:, None, None], in_view, alike)


def _grid(mask: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The first pixels (n, 2) and the weights (n, 64) of the patches in a mask."""
    rows, columns = (np.arange((n - SIDE) % stride // 2, n - SIDE + 1, stride) for n in mask.shape)
    top, left = (a.ravel() for a in np.meshgrid(rows, columns, indexing="ij"))
    weights = sliding_window_view(mask, (SIDE, SIDE))[top, left].reshape(-1, SIDE**2)
    inside = weights.mean(1) > 0.4
    return np.column_stack([left, top])[inside], weights[inside]


@internal
def _cut(layers, corner, signals):  # type: ignore[no-untyped-def]
    """Fill in a patch's signals (12, 64): a plane's three, its colours, and their two slopes."""
    for p in range(SIDE * SIDE):
        row, column = corner[1] + p // SIDE, corner[0] + p % SIDE
        for k in range(12):
            signals[k, p] = PLANE[k, p] if k < 3 else layers[row, column, k - 3]


@compiled
def _grams(layers, corners, weights):  # type: ignore[no-untyped-def]
    """The weighted products (n, 12, 12) of each patch's signals."""
    grams = np.empty((len(corners), 12, 12))
    signals, weighted = np.empty((12, SIDE * SIDE)), np.empty((12, SIDE * SIDE))
    for i in range(len(corners)):
        _cut(layers, corners[i], signals)
        for k in range(12):
            for p in range(SIDE * SIDE):
                weighted[k, p] = signals[k, p] * weights[i, p]
        np.dot(weighted, signals.T, grams[i])
    return grams


@compiled
def _filters(layers, corners, weights, rows):  # type: ignore[no-untyped-def]
    """The weighted sums (n, 13, 64) of each patch's signals, by its `rows` (n, 13, 12)."""
    filters = np.empty((len(corners), 13, SIDE * SIDE), np.float32)
    signals, sums = np.empty((12, SIDE * SIDE)), np.empty((13, SIDE * SIDE))
    for i in range(len(corners)):
        _cut(layers, corners[i], signals)
        np.dot(rows[i], signals, sums)
        for j in range(13):
            for p in range(SIDE * SIDE):
                filters[i, j, p] = sums[j, p] * weights[i, p]
    return filters


@compiled
def _align(image, filters, curvatures, slopes, seen, curvature, mixing, variance):  # type: ignore[no-untyped-def]
    """Gauss–Newton steps on `seen`, in place. The last three arrays are filled in."""
    patch = np.empty((4, SIDE * SIDE), np.float32)  # the colours, and the sum of their squares
    moments, places = np.empty((4, 13), np.float32), np.empty((3, SIDE * SIDE), np.float32)
    for i in range(len(seen)):
        (a, b), (c, d) = slopes[i]
        for _ in range(6):
            variance[i] = 0
            if not _sample(image, seen[i, 0], seen[i, 1], a, b, c, d, places, patch):
                break
            np.dot(patch, filters[i].T, moments)
            xx = xy = yy = descent_x = descent_y = 0.0
            variance[i] = moments[3, 12]
            for channel in range(3):
                for j in range(3):
                    share = mixing[i, channel, j] = moments[channel, 3 + j]
                    variance[i] -= moments[channel, j] ** 2
                    descent_x -= share * moments[channel, 6 + j]
                    descent_y -= share * moments[channel, 9 + j]
                    for k in range(3):
                        both = share * moments[channel, 3 + k]
                        xx += both * curvatures[i, j, k]
                        xy += both * curvatures[i, j, 3 + k]
                        yy += both * curvatures[i, 3 + j, 3 + k]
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
            step_x = (yy * descent_x - xy * descent_y) / (xx * yy - xy * xy)
            step_y = (xx * descent_y - xy * descent_x) / (xx * yy - xy * xy)
            length = np.hypot(step_x, step_y)
            seen[i, 0] += (a * step_x + b * step_y) / max(length, 1)
            seen[i, 1] += (c * step_x + d * step_y) / max(length, 1)
            if length < 0.1:
                break


@allocating
def _sample(image, x, y, a, b, c, d, places, patch):  # type: ignore[no-untyped-def]
    """Interpolate the patch round (x, y), less the colour there. False if it isn't in view."""
    height, width = image.shape[:2]
    reach_x, reach_y = max(HALF * (abs(a) + abs(b)) - 1, 0), max(HALF * (abs(c) + abs(d)) - 1, 0)
    if not (reach_x <= x <= width - 1 - reach_x and reach_y <= y <= height - 1 - reach_y):
        return False
    for p in range(SIDE * SIDE):  # a loop of its own, which is vectorised
        u = min(max(x + a * ACROSS[p] + b * DOWN[p], 0), width - 1.001)
        v = min(max(y + c * ACROSS[p] + d * DOWN[p], 0), height - 1.001)
        left, top = np.floor(u), np.floor(v)
        places[0, p], places[1, p], places[2, p] = u - left, v - top, 3 * (top * width + left)
    # Unsigned indices spare numba's test for negative ones.
    flat, right, below = image.ravel(), np.uint64(3), np.uint64(3 * width)
    middle = image[int(y), int(x), 0], image[int(y), int(x), 1], image[int(y), int(x), 2]
    for p in range(SIDE * SIDE):
        s, t, first, squares = places[0, p], places[1, p], np.uint32(places[2, p]), np.float32(0)
        for k in range(3):
            i = np.uint64(first + k)
            upper = flat[i] + s * (flat[i + right] - flat[i])
            lower = flat[i + below] + s * (flat[i + below + right] - flat[i + below])
            patch[k, p] = value = upper + t * (lower - upper) - middle[k]
            squares += value * value
        patch[3, p] = squares
    return True
