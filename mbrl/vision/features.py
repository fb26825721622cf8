"""The choice of features: pixels, a layer of an ImageNet network, or your own module."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mbrl.core.devices import check_device
from mbrl.core.errors import Array, InputError, check_names
from mbrl.core.storage import PathLike, Saveable, given
from mbrl.vision.imagenet import LAYERS, Weights, read_weights, run_network

CELL = 4  # finer maps are averaged down until a cell covers this many pixels a side
ALIASES = {"resnet18": "resnet18.layer2", "vgg16": "vgg16.conv4_3"}
NAMES = ("pixels", *ALIASES, *(f"{net}.{layer}" for net in LAYERS for layer in LAYERS[net]))


class Features(Saveable, kind="Features"):
    """A frozen map from RGB images (n, 3, height, width) in [0, 1] to maps (n, channels, h, w).

    Args:
        source: "pixels", "resnet18" (its layer2), "vgg16" (its conv4_3), a layer by name such as
            "vgg16.conv3_3", or a torch module that is such a map.
        weights: for a network, a safetensors file or a name on Hugging Face. Left out, ImageNet's
            are downloaded once. They are saved with whatever uses them.
        device: where the network runs. The maps come back on the CPU.
    """

    def __init__(
        self,
        source: str | torch.nn.Module = "resnet18",
        weights: PathLike | Weights | None = None,
        device: str = "cpu",
    ) -> None:
        self.weights: Weights = {}
        if isinstance(source, torch.nn.Module):
            source = copy.deepcopy(source).eval().requires_grad_(False)
        else:
            check_names("features", [source], NAMES)
            source = ALIASES.get(source, source)
        if isinstance(source, str) and source != "pixels":
            network, _, layer = source.partition(".")
            stored = isinstance(weights, dict)
            self.weights = weights if stored else read_weights(network, layer, weights)  # type: ignore[assignment, arg-type]
        elif weights:
            raise InputError("`weights` are for resnet18 and vgg16. Leave them out.")
        self.source = source
        self.to(device)

    @property
    def origin(self) -> float:
        """How far into the image the first cell is centred [cells]. ResNet's is at the corner."""
        return 0.1 if isinstance(self.source, str) and self.source.startswith("resnet") else 0.5

    def places(self, size: Sequence[int], width: float) -> Array:
        """The pixel (x, y) of each cell, (h, w, 2), for maps (h, w) of a frame of this width."""
        cells = np.moveaxis(np.indices(size)[::-1], 0, -1) + self.origin
        return cells * width / size[1] - 0.5

    def to(self, device: str) -> Self:
        """Run on `device` from now on. Loaded features start on the CPU."""
        check_device(device, torch.float32)
        self.device = device
        for name, tensor in self.weights.items():
            layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
            self.weights[name] = tensor.to(device).contiguous(memory_format=layout)
        if isinstance(self.source, torch.nn.Module):
            self.source.to(device, torch.float32)
        return self

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        maps = images = images.to(self.device, torch.float32)
        if isinstance(self.source, torch.nn.Module):
            maps = self.source(images.contiguous())
            if not isinstance(maps, Tensor) or maps.ndim != 4 or min(maps.shape[2:]) < 4:
                raise InputError(
                    "Your feature module must return maps (n, channels, h, w) of at least 4 × 4 "
                    f"cells, not {getattr(maps, 'shape', type(maps).__name__)}."
                )
        elif self.source != "pixels":
            maps = run_network(self.source.partition(".")[0], self.weights, images)
        excess = CELL * maps.shape[2] // images.shape[2]
        return (F.avg_pool2d(maps, excess) if excess > 1 else maps).float().cpu()

    def state(self) -> dict[str, Any]:
        named = isinstance(self.source, str)
        source = self.source if named else given("features", self.source)
        return {"source": source, "weights": self.weights}


def as_planes(frame: np.ndarray) -> Tensor:
    """A frame (height, width, 3) as torch takes images, (1, 3, height, width), from 0 to 255."""
    return torch.tensor(frame)[None].permute(0, 3, 1, 2).float()
