"""A network from the crop about a grasp to the chances of what follows."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.core.storage import Saveable
from mbrl.vision.crops import SIZE, mirrorings

HIDDEN = 64, 32
BATCH, RATE, DECAY = 32, 1e-3, 1.0  # of AdamW
NOISE = 0.15  # added to crops in training, in which an object is about 1
_MIRRORINGS = mirrorings()


@dataclass(frozen=True, eq=False)
class GraspNetwork(Saveable, kind="GraspNetwork"):
    """A perceptron, averaged over the four symmetries of a parallel gripper. It never changes.

    Attributes:
        weights: of all layers, in one vector.
        orders: (4, outputs), which output each becomes under each of `mirrorings`.
        moments: the optimiser's state.
    """

    weights: Tensor
    orders: Tensor
    moments: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def new(cls, orders: Any, rng: np.random.Generator) -> Self:
        """The last layer is zero, so an output that is never trained prefers no grasp."""
        layers = [rng.normal(0, n**-0.5, (n + 1) * m) for n, m in _shapes(len(orders[0]))]
        layers[-1] *= 0
        return cls(torch.tensor(np.concatenate(layers), dtype=torch.float32), torch.tensor(orders))

    def logits(self, crops: Tensor) -> Tensor:
        """(n, outputs) for crops (n, SIZE), on their device."""
        return self._forward(self.weights.to(crops.device), crops)

    def trained(self, crops: Tensor, labels: Tensor, steps: int, rng: np.random.Generator) -> Self:
        """After `steps` more of logistic regression on `labels` (n, outputs): 0, 1 or NaN."""
        labels = labels.to(crops.device)
        weights = self.weights.to(crops.device, copy=True)
        optimiser = torch.optim.AdamW([weights], RATE, weight_decay=DECAY, fused=True)
        optimiser.state[weights] = {
            name: moment.to(crops.device, copy=True) for name, moment in self.moments.items()
        }
        with torch.enable_grad():
            weights.requires_grad_()
            for _ in range(steps):
                rows = rng.integers(len(crops), size=BATCH)
                rows[0] = len(crops) - 1  # a mistake isn't left to be made again
                noise = torch.from_numpy(rng.standard_normal((BATCH, SIZE), np.float32))
                logits = self._forward(weights, crops[rows] + NOISE * noise.to(crops.device))
                batch = labels[rows]
                loss = functional.binary_cross_entropy_with_logits(
                    logits, batch.nan_to_num(), batch.isfinite().float()
                )
                (weights.grad,) = torch.autograd.grad(loss, weights)
                optimiser.step()
        moments = {name: moment.cpu() for name, moment in optimiser.state[weights].items()}
        return replace(self, weights=weights.detach().cpu(), moments=moments)

    def _forward(self, weights: Tensor, crops: Tensor) -> Tensor:
        shapes = _shapes(self.orders.shape[1])
        x = crops[:, _MIRRORINGS]
        for i, layer in enumerate(weights.split([(n + 1) * m for n, m in shapes])):
            matrix = layer.view(-1, shapes[i][1])
            x = (x.relu() if i else x) @ matrix[1:] + matrix[0]
        return x[:, torch.arange(4)[:, None], self.orders].mean(1)


def _shapes(outputs: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise([SIZE, *HIDDEN, outputs]))
