"""The adapter from (feature maps, action) to the change of the maps."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError, NotReadyError, as_array, as_count
from mbrl.core.storage import Saveable
from mbrl.models.base import Regressor
from mbrl.models.regressors.bilinear import Bilinear, as_rows
from mbrl.system.actuators import Actuators
from mbrl.system.episode import Episode
from mbrl.vision.features import Features
from mbrl.vision.frames import as_frame, fit_frame, image_and_goal, is_blank
from mbrl.vision.latency import PROMPT, delayed, find_response
from mbrl.vision.pyramid import Pyramid

BATCH = 32  # transitions held as features at one time
SAMPLE = 64  # frames on which the channels are standardised


class FeatureRegressor(Regressor, Protocol):
    """A regressor that learns from a stream, since features are too large to keep, and that is
    affine in the action, so that a servo's step is a least-squares problem."""

    def accumulate(self, x: Tensor, y: Tensor) -> None:
        """Add rows, as `fit` takes them, to the sufficient statistics."""

    def solve(self) -> Self:
        """Fit to all that has been accumulated."""

    def forget(self) -> None:
        """Drop the statistics, and keep the fit."""

    def linearize(self, maps: Tensor, at: Tensor) -> Tensor:
        """J and then d (positions, m + 1, channels) of the change J u + d, `at` these positions."""


class FeatureDynamics(Saveable, kind="FeatureDynamics"):
    """Learns from image episodes how each action moves the features.

    The first `update` fixes the frames' proportions, the channels' standardisation and the
    `response`. The regressor sees `delayed_efforts`. `kernel` and `shared` are those of `Bilinear`.

    Attributes:
        response: the share of an action that shows in the next frame, in the one after, and so on.
    """

    def __init__(
        self,
        actuators: Actuators,
        features: Features,
        levels: int = 3,
        kernel: int = 3,
        shared: bool = True,
    ) -> None:
        self.actuators, self.features = actuators, features
        self.levels, self.shared = as_count("levels", levels), shared
        self.kernel = Bilinear([(1, 1)], 1, 1, kernel).kernel  # refused now, not after exploring
        self.forget()

    def forget(self) -> None:
        """Drop all that has been learned."""
        self.steps, self.response = 0, PROMPT
        self.aspect: float | None = None
        self._squared_effort = np.zeros(len(self.actuators))
        self._parts: tuple[Pyramid, FeatureRegressor] | None = None

    @property
    def pyramid(self) -> Pyramid:
        return self._fitted()[0]

    @property
    def regressor(self) -> FeatureRegressor:
        return self._fitted()[1]

    @property
    def typical_effort(self) -> Array:
        """The root mean square (m,) of the efforts learned from."""
        return np.sqrt(self._squared_effort / self.steps).clip(1e-3)

    def effort(self, actions: Array) -> Array:
        """Actions (..., m) less the resting action, as shares of half their range."""
        return (actions - self.actuators.resting_action) / self.actuators.reach

    def delayed_efforts(self, episode: Episode) -> Array:
        """The effort (T, m) that shows in each of an episode's steps."""
        return delayed(self.effort(episode.actions), self.response)

    def read(self, what: str, frame: Any) -> np.ndarray:
        """A camera's frame, as `Pyramid.encode` takes it."""
        frame = as_frame(what, frame)
        return fit_frame(what, frame, self.aspect or frame.shape[1] / frame.shape[0])

    def check(self, episodes: Sequence[Episode]) -> float:
        """Refuse episodes that don't fit. Returns their frames' ratio of width to height."""
        aspect = self.aspect
        for episode in episodes:
            if not isinstance(episode, Episode) or not episode.has_images:
                raise InputError('Expected an mbrl.Episode of {"image": ..., "goal": ...} frames.')
            as_array("An episode's actions", episode.actions, ("steps", len(self.actuators)))
            for frames in image_and_goal(episode.observations):
                frame = as_frame("An episode's frame", frames[0])
                aspect = aspect or frame.shape[1] / frame.shape[0]
                fit_frame("An episode's frame", frame, aspect)
        if aspect is None or not any(map(len, episodes)):
            raise InputError("There is no step to learn from: give an episode with an action.")
        return aspect

    def update(self, episodes: Sequence[Episode]) -> Self:
        """Learn from more episodes, which aren't kept. Steps with a blank frame are skipped."""
        aspect = self.check(episodes)
        clips = [
            [fit_frame("A frame", f, aspect) for f in e.observations["image"]] for e in episodes
        ]
        usable = [_usable(clip) for clip in clips]
        frames = [
            clip[t] for clip, ok in zip(clips, usable, strict=True) for t in np.flatnonzero(ok)
        ]
        if not frames:
            raise InputError("The frames are blank. Check the camera.")
        pyramid, regressor = self._parts or self._start(frames[:: -(-len(frames) // SAMPLE)])
        if self._parts is None:
            self.response = find_response(clips, [self.effort(e.actions) for e in episodes])
        for episode, clip, ok in zip(episodes, clips, usable, strict=True):
            efforts = self.delayed_efforts(episode)
            for start in range(0, len(episode), BATCH):
                maps = _encode(pyramid, clip[start : start + BATCH + 1])
                keep = np.flatnonzero(ok[start : start + BATCH])
                if len(keep):
                    x = as_rows(maps[keep], efforts[start + keep])
                    regressor.accumulate(x, maps.diff(dim=0)[keep].flatten(1))
            sent = self.effort(episode.actions[ok])
            self._squared_effort = self._squared_effort + np.square(sent).sum(axis=0)
            self.steps += int(ok.sum())
        self._parts, self.aspect = (pyramid, regressor.solve()), aspect
        return self

    def predict(self, frame: Any, action: Any) -> np.ndarray:
        """The features at all levels once the action has shown, (positions, channels)."""
        effort = self.effort(as_array("The action", action, (len(self.actuators),)))
        maps = _encode(self.pyramid, [self.read("The frame", frame)])[0]
        return (maps + self.regressor.predict(as_rows(maps, effort)).view_as(maps)).numpy()

    def error(self, episodes: Sequence[Episode]) -> float:
        """The squared one-step error on episodes, as a share of that of predicting no change."""
        self.check(episodes)
        missed = changed = 0.0
        for episode in episodes:
            efforts = self.delayed_efforts(episode)
            for start in range(0, len(episode), BATCH):
                frames = episode.observations["image"][start : start + BATCH + 1]
                maps = _encode(self.pyramid, [self.read("A frame", frame) for frame in frames])
                x, y = (
                    as_rows(maps[:-1], efforts[start : start + BATCH]),
                    maps.diff(dim=0).flatten(1),
                )
                missed += float((y - self.regressor.predict(x)).square().sum())
                changed += float(y.square().sum())
        return missed / changed if changed else np.nan

    def frozen(self) -> Self:
        """A light copy that predicts, and that later updates don't change."""
        twin, regressor = copy.copy(self), copy.copy(self.regressor)
        regressor.forget()
        twin._parts = self.pyramid, regressor
        return twin

    def state(self) -> dict[str, Any]:
        settings = "actuators", "features", "levels", "kernel", "shared"
        learned = "steps", "aspect", "response", "_squared_effort"
        return {
            "settings": {name: getattr(self, name) for name in settings},
            "learned": {name: getattr(self, name) for name in learned},
            "pyramid": self._parts and [self.pyramid.mean, self.pyramid.spread, self.pyramid.sizes],
            "regressor": self._parts and self.regressor,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        dynamics = cls(**state["settings"])
        vars(dynamics).update(state["learned"])
        if state["pyramid"]:
            dynamics._parts = Pyramid(dynamics.features, *state["pyramid"]), state["regressor"]
        return dynamics

    def _start(self, frames: Sequence[np.ndarray]) -> tuple[Pyramid, FeatureRegressor]:
        pyramid = Pyramid.fit(self.features, frames, self.levels)
        shape = pyramid.sizes, len(pyramid.mean), len(self.actuators)
        return pyramid, Bilinear(*shape, self.kernel, self.shared)

    def _fitted(self) -> tuple[Pyramid, FeatureRegressor]:
        if self._parts is None:
            raise NotReadyError("The feature dynamics aren't learned yet: call `learn_dynamics`.")
        return self._parts


def _encode(pyramid: Pyramid, frames: Sequence[np.ndarray]) -> Tensor:
    return torch.stack([pyramid.stack(pyramid.encode(frame)) for frame in frames])


def _usable(frames: Sequence[np.ndarray]) -> np.ndarray:
    blank = np.array([is_blank(frame) for frame in frames])
    return ~(blank[:-1] | blank[1:])
