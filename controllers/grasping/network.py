"""The model of an attempt: from the crop about a grasp, to the chances of what follows."""

import itertools
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.vision.crops import SIZE, mirrorings

PUSHES = {
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "away": (0, -1, 0),
    "towards": (0, 1, 0),
    "up": (0, 0, -1),
    "down": (0, 0, 1),
}
"""Directions in the hand's frame: along the fingers' pads, across them, and out of the hand."""

LAYERS = [*itertools.pairwise([SIZE, 64, 32, 1 + len(PUSHES)])]  # each one's inputs and outputs
BATCH, RATE, DECAY = 32, 1e-3, 1.0  # of AdamW
AVERAGING = 0.02  # each step's share in the averaged weights
NOISE = 0.4  # added to crops in training, in which an object is about 1
_MIRRORINGS = mirrorings()
_MIRRORED = torch.tensor(  # what each output becomes under each of those
    [[0, 1, 2, 3, 4, 5, 6], [0, 2, 1, 3, 4, 5, 6], [0, 1, 2, 4, 3, 5, 6], [0, 2, 1, 4, 3, 5, 6]]
)


@dataclass(frozen=True, eq=False)
class GraspNetwork(Saveable, kind="GraspNetwork"):
    """A perceptron, averaged over the four symmetries of a parallel gripper. It never changes.

    Its seven outputs are the chances of a lift, and then of a loss to each of `PUSHES`.

    Attributes:
        weights: of all layers, in one vector: the Polyak average of the optimiser's `latest`.
        moments: the optimiser's state.
    """

    weights: Tensor
    latest: Tensor
    moments: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def untrained(cls, rng: np.random.Generator) -> Self:
        """The last layer is zero, so an output that is never trained prefers no grasp."""
        layers = [rng.normal(0, n**-0.5, (n + 1) * m) for n, m in LAYERS]
        layers[-1] *= 0
        weights = torch.tensor(np.concatenate(layers), dtype=torch.float32)
        return cls(weights, weights)

    def chances(self, crops: Tensor) -> Array:
        """(n, 7) for crops (n, SIZE), computed on their device."""
        return _logits(self.weights.to(crops.device), crops).cpu().double().sigmoid().numpy()

    def trained(self, crops: Tensor, labels: Array, steps: int, rng: np.random.Generator) -> Self:
        """After `steps` more of logistic regression on `labels` (n, 7): 0, 1, or NaN if unknown."""
        device, targets = crops.device, torch.tensor(labels).to(crops)
        average, weights = (each.to(device, copy=True) for each in (self.weights, self.latest))
        optimiser = torch.optim.AdamW([weights], RATE, weight_decay=DECAY, fused=True)
        optimiser.state[weights] = {k: v.to(device, copy=True) for k, v in self.moments.items()}
        with torch.enable_grad():
            weights.requires_grad_()
            for _ in range(steps):
                rows = rng.integers(len(crops), size=BATCH)
                noise = torch.from_numpy(rng.standard_normal((BATCH, SIZE), np.float32)).to(device)
                logits, batch = _logits(weights, crops[rows] + NOISE * noise), targets[rows]
                loss = functional.binary_cross_entropy_with_logits(
                    logits, batch.nan_to_num(), batch.isfinite().float()
                )
                (weights.grad,) = torch.autograd.grad(loss, weights)
                optimiser.step()
                average.lerp_(weights.detach(), AVERAGING)
        moments = {name: moment.cpu() for name, moment in optimiser.state[weights].items()}
        return type(self)(average.cpu(), weights.detach().cpu(), moments)


def _logits(weights: Tensor, crops: Tensor) -> Tensor:
    x = crops[:, _MIRRORINGS]
    for i, layer in enumerate(weights.split([(n + 1) * m for n, m in LAYERS])):
        matrix = layer.view(-1, LAYERS[i][1])  # its first row is the bias
        x = (x.relu() if i else x) @ matrix[1:] + matrix[0]
    return x[:, torch.arange(4)[:, None], _MIRRORED].mean(1)
