"""Angles enter models and policies as points on the circle, so that a full turn changes nothing."""

from typing import TYPE_CHECKING

import numpy as np

from mbrl.core.errors import Array

if TYPE_CHECKING:
    from torch import Tensor


def embed(values: "Tensor", is_angle: np.ndarray) -> "Tensor":
    """(..., d) to (..., d + k): each of the k angles by its sine, and their cosines at the end."""
    import torch  # the spec needs `wrap`, and must import quickly

    mask = torch.as_tensor(is_angle, device=values.device)
    return torch.cat([torch.where(mask, values.sin(), values), values[..., mask].cos()], dim=-1)


def on_circle(is_angle: np.ndarray) -> np.ndarray:
    """Which of the embedded values (d + k,) are sines or cosines."""
    return np.pad(is_angle, (0, is_angle.sum()), constant_values=True)


def wrap(differences: Array, is_angle: np.ndarray) -> Array:
    """Differences (..., d), with those of angles taken the short way round."""
    return differences - is_angle * 2 * np.pi * np.round(differences / (2 * np.pi))
