"""The first layers of two ImageNet networks, frozen, with their published weights."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from mbrl.core.errors import InputError, import_extra
from mbrl.core.storage import PathLike

Weights = dict[str, Tensor]

_VGG_BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # in torchvision's numbering
REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "vgg16": "timm/vgg16.tv_in1k"}
REVISIONS = {  # pinned, so that an upload there changes no result here
    REPOSITORIES["resnet18"]: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    REPOSITORIES["vgg16"]: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
LAYERS = {
    "resnet18": ("layer1", "layer2", "layer3", "layer4"),
    "vgg16": ("conv1_2", "conv2_2", "conv3_3", "conv4_3", "conv5_3"),
}
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours


def read_weights(network: str, layer: str, source: PathLike | None = None) -> Weights:
    """What `run_network` needs up to `layer`, from a safetensors file or a Hugging Face name."""
    source = REPOSITORIES[network] if source is None else source
    path = source if Path(source).is_file() else _download(str(source))
    depth = LAYERS[network].index(layer) + 1
    try:
        stored = safetensors.torch.load_file(path)
        return (
            _resnet_weights(stored, depth) if network == "resnet18" else _vgg_weights(stored, depth)
        )
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"{source} isn't a safetensors file of {network} in the layout of timm and "
            f"torchvision ({type(error).__name__}: {error})."
        ) from error


def run_network(network: str, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
    """Maps (n, channels, h, w) of RGB images (n, 3, height, width) in [0, 1].

    Deep layers are dilated rather than strided (Yu and Koltun, ICLR 2016), so that the maps stay
    at an eighth of the image for ResNet, and at a quarter for VGG.
    """
    x = (images - images.new_tensor(MEAN)[:, None, None]) / images.new_tensor(SPREAD)[:, None, None]
    return _resnet(weights, x) if network == "resnet18" else _vgg(weights, x)


def _convolve(
    weights: Mapping[str, Tensor], name: str, x: Tensor, stride: int = 1, dilation: int = 1
) -> Tensor:
    kernel = weights[f"{name}.weight"]
    padding = dilation * (kernel.shape[-1] // 2)
    return F.conv2d(x, kernel, weights[f"{name}.bias"], stride, padding, dilation)


def _resnet(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    x = F.max_pool2d(_convolve(weights, "conv1", x, 2).relu_(), 3, 2, 1)
    before = 1  # the dilation of what the layer takes in
    for layer, stride, dilation in zip(LAYERS["resnet18"], (1, 2, 1, 1), (1, 1, 2, 4), strict=True):
        if f"{layer}.0.conv1.weight" not in weights:
            break
        skip = x if layer == "layer1" else _convolve(weights, f"{layer}.0.downsample.0", x, stride)
        x = _convolve(weights, f"{layer}.0.conv1", x, stride, before).relu_()
        skip = _convolve(weights, f"{layer}.0.conv2", x, 1, dilation).add_(skip).relu_()
        x = _convolve(weights, f"{layer}.1.conv1", skip, 1, dilation).relu_()
        x = _convolve(weights, f"{layer}.1.conv2", x, 1, dilation).add_(skip).relu_()
        before = dilation
    return x


def _vgg(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    for block, dilation in zip(_VGG_BLOCKS, (1, 1, 1, 2, 4), strict=True):
        if f"features.{block[0]}.weight" not in weights:
            break
        if block in _VGG_BLOCKS[1:3]:
            x = F.max_pool2d(x, 2)
        for index in block:
            x = _convolve(weights, f"features.{index}", x, 1, dilation).relu_()
    return x


def _resnet_weights(stored: Weights, depth: int) -> Weights:
    """Each batch normalisation is folded into the convolution before it."""
    pairs = [("conv1", "bn1")]
    for layer in LAYERS["resnet18"][:depth]:
        pairs += [(f"{layer}.{b}.conv{i}", f"{layer}.{b}.bn{i}") for b in (0, 1) for i in (1, 2)]
        if layer != "layer1":
            pairs.append((f"{layer}.0.downsample.0", f"{layer}.0.downsample.1"))
    weights = {}
    for conv, norm in pairs:
        gain = stored[f"{norm}.weight"].float() * torch.rsqrt(stored[f"{norm}.running_var"] + 1e-5)
        weights[f"{conv}.weight"] = stored[f"{conv}.weight"] * gain[:, None, None, None]
        weights[f"{conv}.bias"] = stored[f"{norm}.bias"] - gain * stored[f"{norm}.running_mean"]
    return weights


def _vgg_weights(stored: Weights, depth: int) -> Weights:
    names = [f"features.{index}" for block in _VGG_BLOCKS[:depth] for index in block]
    keys = [f"{name}.{part}" for name in names for part in ("weight", "bias")]
    return {key: stored[key].to(torch.float32, copy=True) for key in keys}


def _download(name: str) -> str:
    if Path(name).suffix == ".safetensors" or Path(name).is_absolute():
        raise InputError(f"There is no file {name}.")
    hub = import_extra("huggingface_hub", "vision")
    wanted = {"repo_id": name, "filename": "model.safetensors", "revision": REVISIONS.get(name)}
    try:
        # The hub turns to its cache when it is offline, but not when a proxy refuses it.
        cached = hub.try_to_load_from_cache(**wanted)
        return cached if isinstance(cached, str) else hub.hf_hub_download(**wanted)
    except Exception as error:  # its HTTP library, and so its errors, differ between releases
        raise InputError(
            f"Can't get the weights {name} from Hugging Face ({type(error).__name__}). Fetch its "
            "model.safetensors elsewhere, and give that file as Features(weights=...)."
        ) from error
