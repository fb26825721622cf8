"""Random changes to the look of images, which leave every edge where it was.

Each takes RGB images (n, 3, height, width) in [0, 1] on any device, and a generator on the CPU,
and draws afresh for each image. The same state of the generator gives the same changes to any n
images, whatever their size, so two views of a scene can share one.
"""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor


def random_convolution(images: Tensor, rng: Generator, largest: int = 7) -> Tensor:
    """Blend each image with itself under a random filter, of an odd side up to `largest`.

    That changes colours and fine texture, and keeps shapes (Xu et al., "Robust and Generalizable
    Visual Representation Learning via Random Convolutions", ICLR 2021).
    """
    n, half = len(images), largest // 2
    reach = torch.randint(half + 1, (n, 1, 1, 1, 1), generator=rng)
    inside = torch.arange(-half, half + 1).abs() <= reach
    filters = torch.randn(n, 3, 3, largest, largest, generator=rng) * inside * inside.mT
    filters = _beside(images, filters / (2 * reach + 1) / 3**0.5).flatten(0, 1)
    padded = F.pad(images - 0.5, [half] * 4, "replicate").flatten(0, 1)
    filtered = F.conv2d(padded, filters, groups=n).view_as(images) + 0.5
    return images.lerp(filtered, _uniform(images, rng, 0, 1)).clamp(0, 1)


def relight(images: Tensor, rng: Generator, strength: float = 0.2) -> Tensor:
    """Uneven, coloured light: a smooth gain, whose logarithm varies by about `strength`."""
    n = len(images)
    field = torch.randn(n, 1, 3, 3, generator=rng) + 0.4 * torch.randn(n, 3, 1, 1, generator=rng)
    gain = (strength * _beside(images, field)).exp()
    return (images * F.interpolate(gain, images.shape[2:], mode="bilinear")).clamp(0, 1)


def cast_shadows(images: Tensor, rng: Generator, solids: Tensor, longest: float = 10.0) -> Tensor:
    """Darken the ground to one side of `solids` (n, height, width), for up to `longest` pixels."""
    solids = solids[:, None].to(images)
    sides = _beside(images, torch.tensor([images.shape[3], images.shape[2]]))[:, None, None]
    shift = 2 * longest * _uniform(images, rng, -1, 1, 2) / sides
    upright = _beside(images, torch.eye(2, 3))[None]
    grid = F.affine_grid(upright, [1, *solids.shape[1:]], align_corners=False)
    shadows = [
        F.grid_sample(solids, grid + share * shift.movedim(1, 3), align_corners=False)
        for share in (0.5, 1)
    ]
    darkness = _uniform(images, rng, -0.3, 0.7).clamp(0)
    return images * (1 - darkness * torch.maximum(*shadows) * (1 - solids))


def sensor(images: Tensor, rng: Generator, noise: float = 0.04) -> Tensor:
    """Another camera: its blur, its gamma, and noise of up to that standard deviation."""
    blurred = F.pad(images, [1] * 4, "replicate")
    blurred = (blurred[..., 2:] + blurred[..., 1:-1] + blurred[..., :-2]) / 3
    blurred = (blurred[..., 2:, :] + blurred[..., 1:-1, :] + blurred[..., :-2, :]) / 3
    images = images.lerp(blurred, _uniform(images, rng, 0, 1))
    images = images ** _uniform(images, rng, -0.25, 0.25).exp()
    seed = int(torch.randint(2**31, (), generator=rng))
    local = Generator(images.device).manual_seed(seed)
    grain = torch.randn(images.shape, generator=local, device=images.device)
    return (images + _uniform(images, rng, 0, noise) * grain).clamp(0, 1)


def _uniform(images: Tensor, rng: Generator, low: float, high: float, size: int = 1) -> Tensor:
    """Draws (n, size, 1, 1), on the images' device."""
    return _beside(images, torch.empty(len(images), size, 1, 1).uniform_(low, high, generator=rng))


def _beside(images: Tensor, draws: Tensor) -> Tensor:
    return draws.to(images, non_blocking=True)  # a plain copy would wait for a GPU's queue
