"""Three ways for a network's last layer to stand for a value, and to learn one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from mbrl.core.storage import Saveable

BINS = 32
REACH = 8  # [bins] the largest correction. Within one, it is too slow to follow moving targets.
MARGIN = 0.25  # of the range, added on a side that a target has passed
UNSEEN = 4.0  # the logits by which a new bin starts below the former outermost one
SMOOTHING, PADDING = 0.75, 3  # [bins] HL-Gauss's σ, and the room for it at each end


@dataclass
class Head(Saveable, ABC, kind="Head"):
    """From a layer's outputs (..., `width`) to a value (...) between `low` and `high`."""

    low: float
    high: float
    width: ClassVar[int]

    @abstractmethod
    def value(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over all of the `targets` (...)."""

    @abstractmethod
    def conversion(self, former: Self) -> tuple[Tensor, Tensor]:
        """M and b for which the outputs o M + b mean about what o did to the `former` head."""

    def covering(self, low: float, high: float) -> Self:
        """Itself, or a head whose range has grown to hold these values."""
        if self.low <= low and high <= self.high:
            return self
        low, high = min(low, self.low), max(high, self.high)
        room = MARGIN * (high - low)
        return replace(
            self, low=low - room * (low < self.low), high=high + room * (high > self.high)
        )


class Regression(Head, kind="RegressionHead"):
    """One output, by squared error."""

    width = 1

    def value(self, outputs: Tensor) -> Tensor:
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * outputs[..., 0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (2 * (self.value(outputs) - targets) / (self.high - self.low)).square().mean()

    def conversion(self, former: Self) -> tuple[Tensor, Tensor]:
        span, shift = self.high - self.low, former.low + former.high - self.low - self.high
        return torch.tensor([[(former.high - former.low) / span]]), torch.tensor([shift / span])


class _Classifier(Head, kind="ClassifierHead"):
    """The first outputs are the logits of evenly spaced bins."""

    padding: ClassVar[int] = 0

    @property
    def step(self) -> float:
        return (self.high - self.low) / (BINS - 1 - 2 * self.padding)

    @property
    def centres(self) -> Tensor:
        return self.low + self.step * (torch.arange(BINS, dtype=torch.float32) - self.padding)

    def value(self, outputs: Tensor) -> Tensor:
        return outputs[..., :BINS].softmax(-1) @ self.centres.to(outputs)

    def conversion(self, former: Self) -> tuple[Tensor, Tensor]:
        places = (self.centres - former.centres[0]) / former.step
        inside = places.clamp(0, BINS - 1)
        matrix, offset = torch.zeros(self.width, self.width), torch.zeros(self.width)
        matrix[:BINS, :BINS] = (1 - (torch.arange(BINS)[:, None] - inside).abs()).relu()
        offset[:BINS] = -UNSEEN * ((places - inside).abs() > 0.5)
        return matrix, offset


class HLGauss(_Classifier, kind="HLGaussHead"):
    """Cross-entropy with a Gaussian round the target (Farebrother et al., ICML 2024)."""

    width, padding = BINS, PADDING

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        edges = torch.cat([self.centres, self.centres[-1:] + self.step]).to(outputs) - self.step / 2
        below = torch.special.ndtr((edges - targets[..., None]) / (SMOOTHING * self.step))
        return -(below.diff() * outputs.log_softmax(-1)).sum(-1).mean()


class Residual(_Classifier, kind="ResidualHead"):
    """A coarse value by classification, and a bounded correction δ by regression:

        Q = Σₖ pₖ cₖ + δ

    p learns by cross-entropy, with the target shared between the two centres c next to it. δ learns
    by a Huber loss on what the coarse value leaves, which doesn't reach p.
    """

    width = BINS + 1

    def value(self, outputs: Tensor) -> Tensor:
        return super().value(outputs) + REACH * self.step * outputs[..., BINS].clamp(-1, 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits, correction = outputs.split(BINS, -1)
        away = (self.centres.to(outputs) - targets[..., None]) / self.step
        chances = logits.log_softmax(-1)
        left = -(chances.detach().exp() * away).sum(-1).clamp(-REACH, REACH)
        coarse = -((1 - away.abs()).relu() * chances).sum(-1).mean()
        return coarse + functional.huber_loss(REACH * correction[..., 0], left, delta=REACH / 2)

    def conversion(self, former: Self) -> tuple[Tensor, Tensor]:
        matrix, offset = super().conversion(former)
        matrix[BINS, BINS] = former.step / self.step
        return matrix, offset


HEADS: dict[str, type[Head]] = {"residual": Residual, "hl-gauss": HLGauss, "regression": Regression}
