"""A small multilayer perceptron, as a plain list of float32 tensors: W₁, b₁, W₂, b₂, ..."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def initial_layers(
    sizes: Sequence[int], rng: np.random.Generator, *, gain: float = 1.0, bias_sd: float = 0.3
) -> list[Tensor]:
    """For these numbers of inputs, hidden units and outputs.

    A weight's standard deviation is `gain` / √fan-in. The last layer is zero, so that an output
    which is never trained stays 0.
    """
    parts = []
    for inputs, units in itertools.pairwise(sizes[:-1]):
        parts += [rng.normal(0, gain * inputs**-0.5, (inputs, units))]
        parts += [rng.normal(0, bias_sd, units)]
    parts += [np.zeros(sizes[-2:]), np.zeros(sizes[-1])]
    return [torch.tensor(part, dtype=torch.float32) for part in parts]


def perceptron(
    layers: Sequence[Tensor], x: Tensor, activation: Callable[[Tensor], Tensor] = functional.silu
) -> Tensor:
    """The outputs (n, o) for inputs (n, i). The last layer is linear."""
    for i in range(0, len(layers), 2):
        x = torch.addmm(layers[i + 1], activation(x) if i else x, layers[i])
    return x
