"""Any gpytorch kernel, on standardised inputs, with hyperparameters of its own for each output."""

import copy
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.core.errors import InputError
from mbrl.core.progress import report
from mbrl.core.storage import Saveable, given
from mbrl.models.coverage import representative
from mbrl.models.regressors.evidence import EVIDENCE_ROWS, NOISE, evidence_rows, most_probable
from mbrl.models.regressors.kernels.base import KernelPrior
from mbrl.models.scaling import Scaling
from mbrl.optim.base import TorchObjective


@dataclass
class GPyTorchKernel(Saveable, kind="GPyTorchKernel"):
    """A `Kernel` and, once tuned, its `Covariance`. The user's `kernel` is never changed."""

    kernel: Any
    inputs: Scaling | None = None
    parameters: list[list[Tensor]] = field(default_factory=list)  # of each output's copy

    def __post_init__(self) -> None:
        gpytorch = sys.modules.get("gpytorch")  # whoever has such a kernel has imported it
        if not (gpytorch and isinstance(self.kernel, gpytorch.kernels.Kernel)):
            raise InputError(
                "`kernel` must be an mbrl.MechanicalKernel(spec) or a gpytorch kernel, such as "
                f"gpytorch.kernels.MaternKernel(), not {self.kernel!r}."
            )
        self._tuned = [self._copy().requires_grad_(False) for _ in self.parameters]
        for kernel, values in zip(self._tuned, self.parameters, strict=True):
            for parameter, value in zip(kernel.parameters(), values, strict=True):
                parameter.copy_(value)

    def tune(
        self, x: Tensor, y: Tensor, label_variance: Tensor, inputs: Scaling
    ) -> list[KernelPrior]:
        scaled, z, priors = replace(self, inputs=inputs), inputs(x), []
        some = evidence_rows(z)
        for i, (target, variance) in enumerate(zip(y.T, label_variance.T, strict=True)):
            report("Fitting the model", i / y.shape[1])
            noise = tune_kernel(kernel := scaled._copy(), z[some], target[some], variance[some])
            tuned = replace(scaled, parameters=[[p.detach() for p in kernel.parameters()]])
            priors.append(KernelPrior(tuned, noise, 0.0, np.zeros(x.shape[1], bool)))
        return priors

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        z, known = self._scaling(x), self._scaling(centres)
        return torch.stack([kernel(z, known).to_dense() for kernel in self._tuned])

    def diagonal(self, x: Tensor) -> Tensor:
        return torch.stack([kernel(self._scaling(x), diag=True) for kernel in self._tuned])

    def order(self, x: Tensor) -> np.ndarray:
        return representative(self._scaling(x).numpy(), EVIDENCE_ROWS)

    def joined(self, others: Sequence[Self]) -> Self:
        return replace(self, parameters=[p for one in (self, *others) for p in one.parameters])

    @property
    def _scaling(self) -> Scaling:
        assert self.inputs is not None
        return self.inputs

    def _copy(self) -> Any:
        kernel = copy.deepcopy(self.kernel).double()
        _resize(kernel, len(self._scaling.mean))
        return kernel

    def state(self) -> dict[str, Any]:
        return {**super().state(), "kernel": given("kernel", self.kernel)}


def tune_kernel(kernel: Any, x: Tensor, y: Tensor, label_variance: Tensor) -> float:
    """Tune a gpytorch `kernel` in place, under its own priors. Returns the noise's variance."""
    median, sd, lowest, highest = NOISE
    log_noise = y.new_tensor(np.log(median)).requires_grad_()

    def loss() -> Tensor:
        gram = kernel(x).to_dense() + torch.diag(label_variance + log_noise.exp())
        priors = (p.log_prob(value(m)).sum() for _, m, p, value, _ in kernel.named_priors())
        return _loss(gram, y) - sum(priors) + ((log_noise - np.log(median)) / sd) ** 2 / 2

    try:
        shape = kernel(x).to_dense().shape
    except (RuntimeError, IndexError) as error:
        raise InputError(f"The kernel doesn't take these {x.shape[1]} inputs: {error}") from error
    if shape != (len(x), len(x)):
        raise InputError("Give a kernel for one output, with no batch: each output gets a copy.")
    objective = TorchObjective(
        loss, [log_noise, *(p for p in kernel.parameters() if p.requires_grad)]
    )
    bounds = np.outer([-np.inf, np.inf], np.ones(len(objective.get())))
    bounds[:, 0] = np.log([lowest, highest])
    objective.set(most_probable(objective, objective.get(), 60, (bounds[0], bounds[1])).x)
    return log_noise.exp().item()


def _loss(gram: Tensor, y: Tensor) -> Tensor:
    """The negative log marginal likelihood [nats] of targets (n,) with this covariance (n, n)."""
    import gpytorch
    from linear_operator.utils.errors import NanError, NotPSDError

    try:
        marginal = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), gram)
        # By default gpytorch trades Cholesky for random estimates on large matrices.
        with gpytorch.settings.fast_computations(False, False, False):
            return -marginal.log_prob(y)
    except (NanError, NotPSDError, torch.linalg.LinAlgError):
        return gram.trace() * torch.inf


def _resize(module: nn.Module, width: int) -> None:
    """Give kernels with `ard_num_dims` one for each input, since a model may add a memory."""
    if getattr(module, "active_dims", None) is not None:
        return
    if (count := getattr(module, "ard_num_dims", None)) not in (None, 1, width):
        module.ard_num_dims = width  # type: ignore[assignment]
        for parameter in module.parameters(recurse=False):
            if parameter.shape[-1:] == (count,):
                parameter.data = parameter.data.mean(-1, keepdim=True).repeat_interleave(width, -1)
    for child in module.children():
        _resize(child, width)
