"""Any gpytorch kernel, on standardised inputs, with hyperparameters of its own for each output."""

import copy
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
from mbrl.models.regressors.evidence import EVIDENCE_ROWS, evidence_rows, gpytorch, tune_kernel
from mbrl.models.regressors.kernels.base import KernelPrior
from mbrl.models.scaling import Scaling


@dataclass
class GPyTorchKernel(Saveable, kind="GPyTorchKernel"):
    """A `Kernel` and, once tuned, its `Covariance`. The user's `kernel` is never changed."""

    kernel: Any
    inputs: Scaling | None = None
    parameters: list[list[Tensor]] = field(default_factory=list)  # of each output's copy

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, gpytorch.kernels.Kernel):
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
