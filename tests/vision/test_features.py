"""The tests on real weights download them once, and skip themselves where that fails."""

import re

import huggingface_hub
import pytest
import safetensors.torch
import torch
from torch import nn

import mbrl
from controllers import load
from mbrl.vision.features import Features
from mbrl.vision.imagenet import REPOSITORIES, REVISIONS, read_weights

IMAGES = torch.rand(1, 3, 64, 48, generator=torch.Generator().manual_seed(0))
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def real_weights(network):
    name = REPOSITORIES[network]
    try:
        return huggingface_hub.hf_hub_download(name, "model.safetensors", revision=REVISIONS[name])
    except OSError as error:
        pytest.skip(f"{REPOSITORIES[network]} can't be had: {type(error).__name__}")


def in_transformers(name):
    for pattern, replacement in [
        (r"^conv1", "embedder.embedder.convolution"),
        (r"^bn1", "embedder.embedder.normalization"),
        (r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers"),
        (r"conv(\d)", lambda m: f"layer.{int(m[1]) - 1}.convolution"),
        (r"bn(\d)", lambda m: f"layer.{int(m[1]) - 1}.normalization"),
        (r"downsample.0", "shortcut.convolution"),
        (r"downsample.1", "shortcut.normalization"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


def test_real_resnet_features_match_those_of_transformers():
    from transformers import ResNetConfig, ResNetModel

    stored = safetensors.torch.load_file(real_weights("resnet18"))
    config = ResNetConfig(hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic")
    oracle = ResNetModel(config).eval().requires_grad_(False)
    oracle.load_state_dict({in_transformers(k): v for k, v in stored.items() if k[:2] != "fc"})
    expected = oracle((IMAGES - MEAN) / SPREAD, output_hidden_states=True).hidden_states
    # A dilated layer holds the strided one at every second or fourth cell.
    for layer, stride in enumerate([1, 1, 2, 4], 1):
        actual = Features(f"resnet18.layer{layer}")(IMAGES)[..., ::stride, ::stride]
        torch.testing.assert_close(actual, expected[layer], atol=1e-3, rtol=1e-3)


def test_vgg_features_match_the_papers_dilated_network(tmp_path):
    layers, before = [], 3
    for block, count in enumerate([2, 2, 3, 3, 3]):
        dilation = [1, 1, 1, 2, 4][block]
        for _ in range(count):
            layers += [nn.Conv2d(before, 6, 3, padding="same", dilation=dilation), nn.ReLU()]
            before = 6
        layers.append(nn.MaxPool2d(2) if block < 2 else nn.Identity())
    oracle, rng = nn.Sequential(*layers).requires_grad_(False), torch.Generator().manual_seed(0)
    for weight in oracle.parameters():
        weight.normal_(0, 0.2, generator=rng)
    path = tmp_path / "vgg.safetensors"
    safetensors.torch.save_file(oracle.state_dict(prefix="features."), path)
    for name, end in ("conv1_2", 4), ("conv2_2", 9), ("conv4_3", 23), ("conv5_3", 30):
        expected = nn.AdaptiveAvgPool2d((16, 12))(oracle[:end]((IMAGES - MEAN) / SPREAD))
        assert expected.std() > 0.01
        torch.testing.assert_close(Features(f"vgg16.{name}", path)(IMAGES), expected)


@pytest.fixture
def refused(monkeypatch, tmp_path):
    """An empty cache behind a proxy that refuses. Lists the revisions that were asked for."""
    revisions = []

    class ProxyError(Exception):
        """Like httpx's, it is no OSError."""

    def download(*, revision, **_):
        revisions.append(revision)
        raise ProxyError("403 Forbidden")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return revisions


@pytest.mark.parametrize("name", [REPOSITORIES["vgg16"], "lab/own"])
def test_cached_weights_need_no_network_and_ours_are_pinned(refused, tmp_path, name):
    folder, latest = tmp_path / f"models--{name.replace('/', '--')}", "f" * 40
    keys = [f"features.{i}.{part}" for i in (0, 2) for part in ("weight", "bias")]
    for value, revision in enumerate([REVISIONS[REPOSITORIES["vgg16"]], latest]):
        (snapshot := folder / "snapshots" / revision).mkdir(parents=True)
        weights = {key: torch.tensor([value]) for key in keys}
        safetensors.torch.save_file(weights, snapshot / "model.safetensors")
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(latest)
    assert read_weights("vgg16", "conv1_2", name)[keys[0]] == (name == "lab/own")
    assert refused == []


def test_missing_weights_are_an_error_and_never_random(refused, tmp_path):
    with pytest.raises(mbrl.InputError, match=r"Can't get the weights timm/resnet18.*ProxyError"):
        Features()
    assert refused == [REVISIONS[REPOSITORIES["resnet18"]]]
    with pytest.raises(mbrl.InputError, match="no file"):
        Features("vgg16", tmp_path / "absent.safetensors")
    safetensors.torch.save_file({"other": IMAGES}, tmp_path / "other.safetensors")
    (tmp_path / "pickled.pth").write_bytes(b"PK\3\4")
    for name in "other.safetensors", "pickled.pth":
        with pytest.raises(mbrl.InputError, match="isn't a safetensors file of resnet18"):
            Features("resnet18", tmp_path / name)


def test_a_users_module_is_frozen_and_its_weights_are_saved(tmp_path):
    def module():
        return nn.Sequential(nn.Conv2d(3, 5, 4, stride=4), nn.Dropout())

    own = module()
    features = Features(own)
    assert own.training
    features.save(tmp_path / "features.mbrl")
    with pytest.raises(mbrl.InputError, match="features="):
        load(tmp_path / "features.mbrl")
    loaded = load(tmp_path / "features.mbrl", features=module())
    torch.testing.assert_close(loaded(IMAGES), own[0](IMAGES))


def test_misuse_is_named():
    with pytest.raises(mbrl.InputError, match=r"resnet18\.layer3"):
        Features("resnet50")
    with pytest.raises(mbrl.InputError, match="device 'gpu'"):
        Features("pixels", device="gpu")
    with pytest.raises(mbrl.InputError, match="must return maps"):
        Features(nn.Flatten())(IMAGES)
