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
from mbrl.models.perceptron import perceptron
from mbrl.optim.training import Trainer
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
        trainer = Trainer([weights], DECAY)
        trainer.moments[0] |= {k: v.to(device, copy=True) for k, v in self.moments.items()}

        def loss(rows: np.ndarray) -> Tensor:
            noise = torch.from_numpy(rng.standard_normal((BATCH, SIZE), np.float32)).to(device)
            logits, known = _logits(weights, crops[rows] + NOISE * noise), targets[rows]
            return functional.binary_cross_entropy_with_logits(
                logits, known.nan_to_num(), known.isfinite().float()
            )

        for _ in range(steps):
            trainer.train(loss, [rng.integers(len(crops), size=BATCH)], RATE)
            average.lerp_(weights, AVERAGING)
        moments = {name: moment.cpu() for name, moment in trainer.moments[0].items()}
        return type(self)(average.cpu(), weights.cpu(), moments)


def _logits(weights: Tensor, crops: Tensor) -> Tensor:
    layers = []
    for (n, m), part in zip(LAYERS, weights.split([(n + 1) * m for n, m in LAYERS]), strict=True):
        layers += [part[m:].view(n, m), part[:m]]
    views = crops[:, _MIRRORINGS]
    logits = perceptron(layers, views.flatten(0, 1), torch.relu).unflatten(0, views.shape[:2])
    return logits[:, torch.arange(4)[:, None], _MIRRORED].mean(1)
