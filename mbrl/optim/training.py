"""Minibatch training of a network's weights."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Trainer:
    """AdamW (Loshchilov and Hutter, ICLR 2019) on `parameters`, in place and on their device.

    It calls torch's functional form, since the classes of `torch.optim` import torch's compiler,
    which takes longer than most of our fits.

    Attributes:
        moments: each parameter's, under torch's names for them. Assign them to resume training.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay
        self.moments = [
            {
                "step": torch.zeros((), dtype=torch.float32, device=p.device),
                "exp_avg": torch.zeros_like(p),
                "exp_avg_sq": torch.zeros_like(p),
            }
            for p in self.parameters
        ]

    def train(self, loss: Callable[[Any], Tensor], batches: Iterable[Any], rate: float) -> None:
        """One step down `loss(batch)` for each batch. Gradients are tracked only meanwhile."""
        tracked = [p.requires_grad for p in self.parameters]
        self._track([True] * len(tracked))
        try:
            for batch in batches:
                with torch.enable_grad():
                    value = loss(batch)
                self.step(value, rate)
        finally:
            self._track(tracked)

    @torch.no_grad()
    def step(self, loss: Tensor, rate: float, momentum: float = 0.9) -> None:
        """For a loop of one's own, whose parameters track gradients."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        steps, means, squares = (
            [own[name] for own in self.moments] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        # The fused kernel reads memory in order, so a gradient must be laid out as its parameter.
        aligned = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for g, p in zip(gradients, self.parameters, strict=True)
        ]
        adamw(
            self.parameters,
            aligned,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=momentum,
            beta2=0.999,
            lr=rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _track(self, flags: Sequence[bool]) -> None:
        for parameter, flag in zip(self.parameters, flags, strict=True):
            parameter.requires_grad_(flag)


def annealed(rate: float, done: float) -> float:
    """`rate`, falling to zero over the last half of the training so that the weights settle."""
    return rate * min(2 * (1 - done), 1)
