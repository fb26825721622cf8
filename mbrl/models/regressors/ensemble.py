"""An ensemble of probabilistic networks (Chua et al., NeurIPS 2018), for large data."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.devices import check_device, device_or_cpu
from mbrl.core.errors import NotReadyError, as_count, as_positive
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.regressors.networks import EnsembleFit, Networks
from mbrl.models.scaling import Scaling, training_pair
from mbrl.optim.training import Trainer

BATCH = 128
WARM_STEPS = 1000  # the most minibatches in a refit
RATE, SCARCE = 0.01, 1000  # Adam's; the rows past which weight decay eases


@dataclass
class Ensemble(Saveable, kind="Ensemble"):
    """Networks that each predict a mean and a noise, and whose disagreement is the uncertainty.

    A fit takes `steps` minibatches, and a refit at most 1,000, however much data there is.

    Args:
        members, width, depth: the number of networks, and the size of their hidden layers.
        device: where they are trained. They predict wherever their input is. Loaded on a machine
            without that device, they use the CPU.
        decay: the weight decay. Past 1,000 rows it falls with the root of their number.
    """

    members: int = 5
    width: int = 64
    depth: int = 2
    steps: int = 4000
    seed: int = 0
    device: str = "cpu"
    decay: float = 0.01
    _fit: EnsembleFit | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, least in [("members", 2), ("width", 1), ("depth", 1), ("steps", 1), ("seed", 0)]:
            as_count(name, getattr(self, name), least)
        self.decay = as_positive("decay", self.decay, or_zero=True)
        self.device = check_device(self.device)

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        return super().restore(state | {"device": device_or_cpu(state["device"])})

    def fit(self, x: Tensor, y: Tensor, rows: Sequence[np.ndarray] | None = None) -> Self:
        """Learn from inputs (n, i) and targets (n, o). Member k sees `rows[k]` only, if given."""
        x, y = training_pair(x, y)
        rng = np.random.default_rng(self.seed)
        self._fit = self._trained(self._untrained(x, y, rng), x, y, self.steps, rng, rows)
        return self

    def refitted(self, x: Tensor, y: Tensor) -> Self:
        """A copy that has gone on from these weights, with old and new rows alike."""
        x, y = training_pair(x, y)
        start = self.fitted.rescaled(Scaling.of(x), Scaling.of(y))
        rng = np.random.default_rng([self.seed, len(x)])
        return replace(self, _fit=self._trained(start, x, y, min(self.steps, WARM_STEPS), rng))

    @property
    def fitted(self) -> EnsembleFit:
        if self._fit is None:
            raise NotReadyError("The ensemble hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return self.fitted.noise

    def predict(self, x: Tensor) -> Tensor:
        return self.fitted.means(x).mean(0)

    def variance(self, x: Tensor) -> Tensor:
        return self.fitted.means(x).var(0, correction=0)

    def expansion(self) -> Networks:
        shares = torch.full((1, self.members), 1 / self.members, dtype=torch.float64)
        return Networks(self.fitted, shares)

    def draw(self, count: int, rng: np.random.Generator) -> Networks:
        """Each row keeps to one member, and the members share the rows evenly.

        Neighbours have the same one, so that a SIMD vector of particles needs few of them.
        """
        seats = rng.permutation(self.members)[np.arange(count) * self.members // count]
        return Networks(self.fitted, torch.eye(self.members, dtype=torch.float64)[seats])

    def _untrained(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> EnsembleFit:
        def random(rows: int, columns: int, sd: float) -> Tensor:
            return torch.tensor(sd * rng.standard_normal((self.members, rows, columns)))

        sizes = [x.shape[1], *[self.width] * self.depth, 2 * y.shape[1]]
        weights = [random(a, b, a**-0.5) for a, b in itertools.pairwise(sizes)]
        weights.append(random(x.shape[1], y.shape[1], 0))
        biases = [random(1, size, 0.1) for size in sizes[1:]]
        return EnsembleFit(Scaling.of(x), Scaling.of(y), weights, biases, y.new_zeros(y.shape[1]))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _trained(
        self,
        start: EnsembleFit,
        x: Tensor,
        y: Tensor,
        steps: int,
        rng: np.random.Generator,
        rows: Sequence[np.ndarray] | None = None,
    ) -> EnsembleFit:
        def single(part: Tensor) -> Tensor:
            return part.to(self.device, torch.float32, copy=True)

        weights, biases = (
            [single(p).requires_grad_() for p in part] for part in (start.weights, start.biases)
        )
        fit = replace(start, weights=weights, biases=biases)
        z, target = single(fit.inputs(x)), single(fit.targets(y))
        rows = rows or [np.arange(len(x))] * self.members
        batches = [rng.choice(own, (steps, BATCH)) for own in rows]
        decay = self.decay * min(SCARCE / len(x), 1) ** 0.5
        trainer = Trainer([*weights, *biases], decay)
        for step, batch in enumerate(torch.from_numpy(np.stack(batches, axis=1))):
            report("Fitting the model", step / steps)
            mean, log_variance = fit.heads(z[batch])
            likelihood = (mean - target[batch]).square() * torch.exp(-log_variance) + log_variance
            # Unweighted, hard regions are written off as noise (Seitzer et al., ICLR 2022).
            loss = (likelihood * torch.exp(log_variance.detach() / 2)).mean()
            trainer.step(loss, *_one_cycle(step, steps))
        fit.weights, fit.biases = (
            [p.detach().cpu().double() for p in part] for part in (weights, biases)
        )
        some = fit.inputs(x[rng.permutation(len(x))[:4096]]).expand(self.members, -1, -1)
        fit.noise = fit.heads(some)[1].exp().mean((0, 1)) * fit.targets.sd**2
        return fit


def _one_cycle(step: int, steps: int) -> tuple[float, float]:
    """Adam's rate and momentum (Smith and Topin, 2019). The rate peaks a tenth of the way in."""
    peak = steps / 10 - 1
    phase = (step - peak) / (peak if step < peak else steps - 1 - peak)
    height, lowest = (1 + math.cos(math.pi * phase)) / 2, RATE / (25 if step < peak else 25e4)
    return lowest + height * (RATE - lowest), 0.95 - 0.1 * height
