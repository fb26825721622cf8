"""A network from two views of an object to their relative pose: shift, turn and zoom.

It gives each cell of an image a descriptor, and marks the object in the middle of the goal. The
goal is turned through every angle, and its marked cells are correlated with the image's, as in
Transporter networks (Zeng et al., CoRL 2020). The cells' own matches then refine the best pose.

Both views look straight down, at about one scale. Pixels are (x, y), from the middle of a view.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import Saveable
from mbrl.vision.frames import as_frame

CELL, CELLS = 4, 12  # a cell's side [pixels]; a template's [cells]
SIDE = 64  # of a goal, which leaves room to turn the template [pixels]
TURNS = 24
LOGIT_SCALE = 20.0  # from the cosine of two descriptors to a logit
WIDTH, DESCRIPTOR = 48, 32  # channels
REACH = 2  # how far a cell seeks its own match [cells]


@dataclass(frozen=True)
class RelativePose:
    """Where a goal's object is in an image: its point p is at zoom · R(turn) p + shift.

    Attributes:
        shift: (2,) [pixels].
        turn: from x towards y [rad].
        match: the mean cosine of the object's descriptors and those found, up to 1.
    """

    shift: Array
    turn: float
    zoom: float
    match: float


def cell_centres(rows: int, columns: int) -> Tensor:
    """(rows, columns, 2) [pixels]."""
    axes = [CELL * (torch.arange(n) - (n - 1) / 2) for n in (columns, rows)]
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1)


def as_images(frames: np.ndarray | Tensor) -> Tensor:
    """From frames (n, height, width, 3) uint8 to images (n, 3, height, width) in [0, 1]."""
    return torch.as_tensor(frames).movedim(3, 1) / 255


class Layers(nn.Module):
    """What is trained."""

    def __init__(self) -> None:
        super().__init__()
        # Even kernels keep each cell centred on its own pixels.
        self.stem = nn.Sequential(_block(3, WIDTH // 2, 4, 2), _block(WIDTH // 2, WIDTH, 4, 2))
        self.body = nn.ModuleList(_block(WIDTH, WIDTH) for _ in range(3))
        self.descriptor = nn.Conv2d(WIDTH, DESCRIPTOR, 1)
        self.outline = nn.Sequential(
            _block(2 * WIDTH + 1, 32, 1),
            _block(32, 32),
            _block(32, 32, dilation=2),
            _block(32, 32),
            nn.Conv2d(32, 1, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Features (n, WIDTH, height / 4, width / 4) of images (n, 3, height, width)."""
        x = self.stem((images - 0.5).contiguous(memory_format=torch.channels_last))
        for block in self.body:
            x = x + block(x)
        return x

    def describe(self, features: Tensor) -> Tensor:
        """Unit descriptors (n, DESCRIPTOR, h, w)."""
        return F.normalize(self.descriptor(features))

    def segment(self, features: Tensor) -> Tensor:
        """Logits (n, 12, 12) that a template's cell shows the object in its middle."""
        middle = features[..., 4:8, 4:8].mean((2, 3), keepdim=True)
        radius = (cell_centres(CELLS, CELLS).norm(dim=-1) / 12 - 1).to(features, non_blocking=True)
        parts = features, (features - middle).abs(), radius.expand_as(features[:, :1])
        return self.outline(torch.cat(parts, 1))[:, 0]


class PoseNetwork(Saveable, kind="PoseNetwork"):
    """Finds an object that it has never seen, at any turn. `train_pose_network` makes one."""

    def __init__(self, layers: Layers) -> None:
        self.layers = layers.cpu().eval().requires_grad_(False)

    def __call__(self, goal: Any, image: Any) -> RelativePose:
        """Where the object in the middle of `goal` (64, 64, 3) is in `image` (height, width, 3).

        The object should be 20 to 44 pixels long in both.
        """
        return self.template(goal).locate(image)

    def template(self, goal: Any) -> "Template":
        """What is sought, prepared once for many images."""
        frame = as_frame("The goal", goal)
        if frame.shape[:2] != (SIDE, SIDE):
            raise InputError(f"The goal must be {SIDE} pixels a side, not {frame.shape[:2]}.")
        return Template(self.layers, frame)

    def state(self) -> dict[str, Any]:
        return {"weights": dict(self.layers.state_dict())}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        with torch.random.fork_rng([]):
            layers = Layers()
        layers.load_state_dict(state["weights"])
        return cls(layers)


class Template:
    """A goal's object, at every turn.

    Attributes:
        mask: (64, 64) how surely each pixel of the goal shows the object.
        turns: (24,) those at which it is sought [rad].
    """

    def __init__(self, layers: Layers, goal: np.ndarray) -> None:
        self.layers, self.turns = layers, (np.arange(TURNS) - TURNS // 2) * 2 * np.pi / TURNS
        goals, side = as_images(goal[None].copy()).expand(TURNS, -1, -1, -1), CELL * CELLS
        features = layers(_turned(goals, self.turns, side / SIDE, side, "border"))
        masks = layers.segment(features).sigmoid()[:, None]
        mask = _turned(masks, -self.turns, SIDE / side, SIDE).mean(0)  # each turn has a vote
        self.mask = _central_piece(mask[0].numpy())
        sure = torch.tensor(2 * self.mask**2 - 0.5).clamp(0, 1) + 1e-4 * torch.tensor(self.mask)
        sure = sure.expand(TURNS, 1, -1, -1)
        weights = F.avg_pool2d(_turned(sure, self.turns, side / SIDE, side), CELL)
        self._weights = weights[:, 0] / weights.sum((1, 2, 3))[:, None, None]
        self._descriptors = layers.describe(features)
        self._filters = self._descriptors * self._weights[:, None]

    def locate(self, image: Any, among: np.ndarray | None = None) -> RelativePose:
        """The best pose in an image whose sides are multiples of 4, and at least 48.

        The whole template must fit, so the object's middle is sought 24 pixels or more inside it.

        Args:
            among: (24,) bool: which of `turns` to try, if not all.
        """
        frame = as_frame("The image", image)
        if min(frame.shape[:2]) < CELL * CELLS or any(n % CELL for n in frame.shape[:2]):
            raise InputError(
                f"The image's sides must be multiples of {CELL}, and at least {CELL * CELLS}, "
                f"not {frame.shape[:2]}."
            )
        described = self.layers.describe(self.layers(as_images(frame[None].copy())))
        scores = F.conv2d(described, self._filters)[0]
        if among is not None:
            scores[~among] = -1
        turn, row, column = map(int, np.unravel_index(scores.numpy().argmax(), scores.shape))

        # Each cell's expected place, among the cells near where that pose puts it.
        span = 2 * REACH + 1
        near = F.pad(described[0], [REACH] * 4)[:, row:, column:]
        near = near[:, : CELLS + span - 1, : CELLS + span - 1].unfold(1, span, 1).unfold(2, span, 1)
        cosines = (near * self._descriptors[turn, ..., None, None]).sum(0).view(CELLS**2, -1)
        moves = (LOGIT_SCALE * cosines).softmax(1) @ cell_centres(span, span).view(-1, 2)
        points = torch.view_as_complex(cell_centres(CELLS, CELLS)).flatten().numpy()
        seen = points + torch.view_as_complex(moves).numpy()
        weights = self._weights[turn].flatten().numpy()
        factor, shift, robust = _fit_similarity(points, seen, weights)

        middle = cell_centres(*scores.shape[1:])[row, column].numpy()
        return RelativePose(
            middle + np.array([shift.real, shift.imag]),
            float(self.turns[turn] + np.angle(factor)),
            abs(factor),
            float(weights @ (cosines.amax(1).numpy() * robust)),
        )


def _central_piece(mask: np.ndarray) -> np.ndarray:
    """A mask (64, 64) without the islands that lie apart from its middle."""
    pieces, _ = scipy.ndimage.label(mask >= min(0.5, 0.9 * mask.max()))
    nearness = np.exp(-np.square(np.indices(mask.shape) - (SIDE - 1) / 2).sum(0) / 50)
    central = np.bincount(pieces.ravel(), nearness.ravel())[1:].argmax() + 1
    return mask * scipy.ndimage.binary_dilation(pieces == central, iterations=2)


def _fit_similarity(
    points: np.ndarray, seen: np.ndarray, weights: np.ndarray
) -> tuple[complex, complex, np.ndarray]:
    """seen ≈ factor · points + shift in complex numbers, and each point's robust weight."""
    factor, shift, robust = 1 + 0j, 0j, np.ones(len(points))
    for _ in range(4):
        share = weights * robust / (weights @ robust)
        p, q = points - share @ points, seen - share @ seen
        factor = (share @ (p.conj() * q) + 1) / (share @ abs(p) ** 2 + 1)  # a speck has no turn
        shift = share @ (seen - factor * points)
        robust = 1 / (1 + (abs(seen - factor * points - shift) / CELL) ** 4)
    return complex(factor), complex(shift), robust


def _turned(images: Tensor, turns: Array, share: float, side: int, fill: str = "zeros") -> Tensor:
    """The middle `share` of each square image, turned from x towards y, at `side` pixels."""
    cos, sin, zero = share * np.cos(turns), share * np.sin(turns), 0 * turns
    inverse = torch.tensor(np.array([[cos, sin, zero], [-sin, cos, zero]])).movedim(2, 0).float()
    grid = F.affine_grid(inverse, [len(images), 1, side, side], align_corners=False)
    return F.grid_sample(images, grid, padding_mode=fill, align_corners=False)


def _block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Module:
    padding = dilation * ((kernel - 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
