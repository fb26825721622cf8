"""Building and watching a model of Stable-Baselines3. It needs the extra `baselines`."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor, nn

from mbrl.core.devices import check_device
from mbrl.core.errors import InputError, as_count, as_positive
from mbrl.core.progress import report
from mbrl.studies.curves import make


class SmallCNN(BaseFeaturesExtractor):
    """Three convolutions for each uint8 image, such as RGB-D. Other parts pass by, rescaled.

    Each convolution halves the image. The features are normalised and squashed, as in Yarats et
    al., "Improving Sample Efficiency in Model-Free Reinforcement Learning from Images", AAAI 2021.
    """

    def __init__(
        self, space: gym.Space, channels: Sequence[int] = (16, 32, 32), features: int = 32
    ) -> None:
        parts = _parts(space)
        sizes = [features if is_image_space(part) else gym.spaces.flatdim(part) for part in parts]
        super().__init__(space, sum(sizes))
        self.encoders = nn.ModuleList(
            _encoder(part.shape, channels, features) if is_image_space(part) else _Rescaled(part)
            for part in parts
        )

    def forward(self, observation: Tensor | dict[str, Tensor]) -> Tensor:
        space: Any = self._observation_space
        parts = [observation] if isinstance(observation, Tensor) else map(observation.get, space)
        return torch.cat([f(part) for f, part in zip(self.encoders, parts, strict=True)], dim=1)


class _Rescaled(nn.Module):
    """Flattens, and maps finite bounds to ±1, so that metres weigh as much as image features."""

    middle: Tensor
    reach: Tensor

    def __init__(self, space: gym.Space) -> None:
        super().__init__()
        flat: Any = gym.spaces.flatten_space(space)
        low, high = flat.low.astype(float), flat.high.astype(float)
        bounded = (low < high) & (np.maximum(-low, high) < 1e6)  # some write 1e38 for no bound
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.register_buffer("middle", torch.tensor((high + low) / 2, dtype=torch.float32))
        self.register_buffer("reach", torch.tensor((high - low) / 2, dtype=torch.float32))

    def forward(self, values: Tensor) -> Tensor:
        return (values.flatten(1) - self.middle) / self.reach


class Tests(BaseCallback):
    """Calls `test(model, trials, steps)` at each count that is `due`, until it says False.

    The library reports a step before it learns from it, so a test waits for the next report.
    """

    def __init__(self, due: Sequence[int], in_trials: bool, test: Callable[..., bool]) -> None:
        super().__init__()
        self.due, self.in_trials, self.test = list(due), in_trials, test
        self.budget, self.trials, self.steps = due[-1], 0, 0

    def _on_training_start(self) -> None:
        if self.in_trials:  # schedules, such as DQN's exploration, must follow the real budget
            vars(self.model)["_update_current_progress_remaining"] = self._schedule

    def _schedule(self, *_: int) -> None:
        self.model._current_progress_remaining = max(1 - self.trials / self.budget, 0)

    def _on_step(self) -> bool:
        self._test_if_due()
        self.trials += int(self.locals["dones"].sum())
        self.steps = self.num_timesteps
        return bool(self.due)

    def _on_training_end(self) -> None:
        vars(self.model).pop("_update_current_progress_remaining", None)
        self._test_if_due()

    def _test_if_due(self) -> None:
        if not self.due:
            return
        count = self.trials if self.in_trials else self.steps
        report("Learning", count / self.budget)
        if count >= self.due[0]:
            going = self.test(self.model, self.trials, self.steps)
            self.due = [later for later in self.due if going and later > count]


def build(
    algorithm: str | type, envs: DummyVecEnv, seed: int, steps: int, setting: Mapping[str, Any]
) -> Any:
    """An untrained model, for a run of at most `steps`. `Baseline` explains the settings."""
    kind = getattr(stable_baselines3, algorithm) if isinstance(algorithm, str) else algorithm
    options = {name: value for name, value in setting.items() if name != "copies"}
    network = dict(options.pop("policy_kwargs", None) or {})
    if "net_arch" in options:
        network["net_arch"] = list(options.pop("net_arch"))
    if any(map(is_image_space, _parts(envs.observation_space))):
        network.setdefault("features_extractor_class", SmallCNN)
    noise = options.pop("noise", 0.1 if issubclass(kind, stable_baselines3.TD3) else 0)
    if as_positive("noise", noise, or_zero=True):
        space = envs.action_space
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"Gaussian noise needs continuous actions, not {space}.")
        if issubclass(kind, OnPolicyAlgorithm):  # it learns its own noise, from this start
            network["log_std_init"] = float(np.log(noise * np.min(space.high - space.low) / 2))
        else:
            ones = np.ones(space.shape)
            options.setdefault("action_noise", NormalActionNoise(0 * ones, noise * ones))
    if "buffer_size" in inspect.signature(kind).parameters:  # a million images may not fit
        options.setdefault("buffer_size", min(steps + envs.num_envs, 10**6))
    has_parts = isinstance(envs.observation_space, gym.spaces.Dict)
    policy = options.pop("policy", "MultiInputPolicy" if has_parts else "MlpPolicy")
    options["device"] = check_device(options.get("device", "cpu"), torch.float32)
    try:
        model = kind(policy, envs, policy_kwargs=network, seed=seed, **options)
    except (AssertionError, TypeError) as error:  # the library asserts what it needs
        raise InputError(f"{kind.__name__} can't be set up: {error}") from error
    envs.seed(seed * envs.num_envs)  # or neighbouring seeds would share most of their copies
    if not (options.get("verbose") or options.get("tensorboard_log")):
        model.set_logger(Logger(None, []))  # the default one leaves a folder behind
    return model


def vectorised(env: str | Callable[[], gym.Env], copies: int) -> closing[DummyVecEnv]:
    return closing(DummyVecEnv([lambda: make(env)] * as_count("copies", copies)))


@contextmanager
def own_random_state() -> Iterator[None]:
    """Put the global generators back afterwards, since the library seeds and draws from them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _parts(space: gym.Space) -> list[Any]:
    return list(space.values()) if isinstance(space, gym.spaces.Dict) else [space]


def _encoder(shape: Sequence[int], channels: Sequence[int], features: int) -> nn.Module:
    depth, height, width = shape
    layers: list[nn.Module] = []
    for count in channels:
        layers += nn.Conv2d(depth, count, 3, stride=2, padding=1), nn.ReLU()
        depth, height, width = count, (height + 1) // 2, (width + 1) // 2
    head = nn.Linear(depth * height * width, features), nn.LayerNorm(features), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), *head)
