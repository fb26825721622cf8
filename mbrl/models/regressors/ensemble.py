"""An ensemble of probabilistic networks (Chua et al., NeurIPS 2018), for large data."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.devices import check_device, device_or_cpu
from mbrl.core.errors import NotReadyError, as_count
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.scaling import Scaling, training_pair

BATCH = 128
LEAST_LOG_VARIANCE = -12.0  # of standardised targets


@dataclass
class EnsembleFit(Saveable, kind="EnsembleFit"):
    """k networks, side by side in each tensor."""

    inputs: Scaling
    targets: Scaling
    weights: list[Tensor]  # (k, in, out) for each layer, and last the linear shortcut's
    biases: list[Tensor]  # (k, 1, out) for each layer
    noise: Tensor  # (o,)

    def heads(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean and log variance (k, n, o) at its standardised inputs (k, n, i)."""
        *layers, shortcut = (weight.to(z) for weight in self.weights)
        hidden = z
        for depth, (weight, bias) in enumerate(zip(layers, self.biases, strict=True)):
            hidden = torch.baddbmm(
                bias.to(z), torch.nn.functional.silu(hidden) if depth else z, weight
            )
        mean, raw = hidden.chunk(2, dim=-1)
        return mean + z @ shortcut, LEAST_LOG_VARIANCE + torch.nn.functional.softplus(
            raw - LEAST_LOG_VARIANCE
        )

    def means(self, x: Tensor) -> Tensor:
        """(k, n, i) to (k, n, o), in the data's units."""
        z = (x - self.inputs.mean.to(x)) * self.inputs.gain.to(x)
        return self.heads(z)[0] * self.targets.sd.to(x) + self.targets.mean.to(x)


@dataclass
class Ensemble(Saveable, kind="Ensemble"):
    """Networks that each predict a mean and a noise, and whose disagreement is the uncertainty.

    A fit takes `steps` minibatches, however much data there is.

    Args:
        members, width, depth: the number of networks, and the size of their hidden layers.
        device: where they are trained. They predict wherever their input is. Loaded on a machine
            without that device, they use the CPU.
    """

    members: int = 5
    width: int = 64
    depth: int = 2
    steps: int = 4000
    seed: int = 0
    device: str = "cpu"
    _fit: EnsembleFit | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, least in [("members", 2), ("width", 1), ("depth", 1), ("steps", 1), ("seed", 0)]:
            as_count(name, getattr(self, name), least)
        self.device = check_device(self.device)

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        return super().restore(state | {"device": device_or_cpu(state["device"])})

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self, x: Tensor, y: Tensor) -> Self:
        x, y = training_pair(x, y)
        rng = np.random.default_rng(self.seed)
        fit = self._untrained(x, y, rng)
        z, target = (
            part.to(self.device, torch.float32) for part in (fit.inputs(x), fit.targets(y))
        )
        optimiser = torch.optim.AdamW([*fit.weights, *fit.biases], weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, self.steps, pct_start=0.1)
        for step in range(self.steps):
            report("Fitting the model", step / self.steps)
            rows = torch.from_numpy(rng.integers(len(x), size=(self.members, BATCH)))
            mean, log_variance = fit.heads(z[rows])
            likelihood = (mean - target[rows]).square() * torch.exp(-log_variance) + log_variance
            # Unweighted, hard regions are written off as noise (Seitzer et al., ICLR 2022).
            loss = (likelihood * torch.exp(log_variance.detach() / 2)).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        fit.weights, fit.biases = (
            [p.detach().cpu().double() for p in part] for part in (fit.weights, fit.biases)
        )
        some = fit.inputs(x[rng.permutation(len(x))[:4096]]).expand(self.members, -1, -1)
        fit.noise = fit.heads(some)[1].exp().mean((0, 1)) * fit.targets.sd**2
        self._fit = fit
        return self

    @property
    def fitted(self) -> EnsembleFit:
        if self._fit is None:
            raise NotReadyError("The ensemble hasn't been fitted yet: call `fit` first.")
        return self._fit

    @property
    def noise(self) -> Tensor:
        return self.fitted.noise

    def predict(self, x: Tensor) -> Tensor:
        return self._all(x).mean(0)

    def variance(self, x: Tensor) -> Tensor:
        return self._all(x).var(0, correction=0)

    def draw(self, count: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """Each row keeps to one member, and the members share the rows evenly."""
        fit, each = self.fitted, -(-count // self.members)
        seats = torch.from_numpy(rng.permutation(self.members * each))

        def function(x: Tensor) -> Tensor:
            seated = x[seats % count].unflatten(0, (self.members, each))
            return fit.means(seated).flatten(0, 1)[seats.argsort()[:count]]

        return function

    def _all(self, x: Tensor) -> Tensor:
        rows = x.reshape(1, -1, x.shape[-1]).expand(self.members, -1, -1)
        return self.fitted.means(rows).reshape(self.members, *x.shape[:-1], len(self.noise))

    def _untrained(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> EnsembleFit:
        def random(rows: int, columns: int, sd: float) -> Tensor:
            values = sd * rng.standard_normal((self.members, rows, columns))
            return torch.tensor(values, dtype=torch.float32, device=self.device, requires_grad=True)

        sizes = [x.shape[1], *[self.width] * self.depth, 2 * y.shape[1]]
        weights = [random(a, b, a**-0.5) for a, b in itertools.pairwise(sizes)]
        weights.append(random(x.shape[1], y.shape[1], 0))
        biases = [random(1, size, 0.1) for size in sizes[1:]]
        return EnsembleFit(Scaling.of(x), Scaling.of(y), weights, biases, y.new_zeros(y.shape[1]))
