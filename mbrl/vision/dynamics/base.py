"""What every model of a camera learns: its frames' form, its latency and a typical effort."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mbrl.core.errors import Array, InputError, NotReadyError, as_array
from mbrl.core.storage import Saveable
from mbrl.system.actuators import Actuators
from mbrl.system.episode import Episode
from mbrl.vision.dynamics.latency import PROMPT, delayed
from mbrl.vision.features import Features
from mbrl.vision.frames import as_frame, fit_frame, image_and_goal, is_blank
from mbrl.vision.pyramid import Pyramid

SAMPLE = 64  # frames on which the channels are standardised


class CameraDynamics(Saveable, ABC, kind="CameraDynamics"):
    """Learns from image episodes what the actions do.

    The first `update` fixes the frames' proportions and the channels' standardisation. The
    model sees `delayed_efforts`.

    Attributes:
        response: the share of an action that shows in the next frame, in the one after, and so on.
    """

    def __init__(self, actuators: Actuators, features: Features) -> None:
        self.actuators, self.features = actuators, features
        self.forget()

    @abstractmethod
    def _standardise(self, frames: Sequence[np.ndarray]) -> Pyramid:
        """The pyramid, fitted to some of the first frames."""

    @abstractmethod
    def _learn(self, pyramid: Pyramid, clips: list[list[np.ndarray]], efforts: list[Array]) -> None:
        """Learn from episodes' frames and sent efforts (T, m), `response` included."""

    @abstractmethod
    def frozen(self) -> Self:
        """A light copy that predicts, and that later updates don't change."""

    def forget(self) -> None:
        """Drop all that has been learned."""
        self.steps, self.response = 0, PROMPT
        self.aspect: float | None = None
        self._squared_effort = np.zeros(len(self.actuators))
        self._pyramid: Pyramid | None = None

    @property
    def pyramid(self) -> Pyramid:
        if self._pyramid is None:
            raise NotReadyError("The feature dynamics aren't learned yet: call `learn_dynamics`.")
        return self._pyramid

    @property
    def typical_effort(self) -> Array:
        """The root mean square (m,) of the efforts learned from."""
        return np.sqrt(self._squared_effort / self.steps).clip(1e-3)

    @property
    def unexplored(self) -> list[str]:
        """The actions that were at rest in every step learned from."""
        efforts = zip(self.actuators.names, self._squared_effort, strict=True)
        return [name for name, squared in efforts if squared < 1e-12]

    @property
    def horizon(self) -> float:
        """The steps until an effort shows, on average."""
        return float(1 + np.sum(1 - np.cumsum(self.response)))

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
        usable = [usable_steps(clip) for clip in clips]
        frames = [
            clip[t] for clip, ok in zip(clips, usable, strict=True) for t in np.flatnonzero(ok)
        ]
        if not frames:
            raise InputError("The frames are blank. Check the camera.")
        pyramid = self._pyramid or self._standardise(frames[:: -(-len(frames) // SAMPLE)])
        sent = [self.effort(episode.actions) for episode in episodes]
        self._learn(pyramid, clips, sent)
        used = np.vstack(sent)[np.concatenate(usable)]
        self._squared_effort = self._squared_effort + np.square(used).sum(axis=0)
        self._pyramid, self.aspect = pyramid, aspect
        self.steps += len(used)
        return self

    def _state(self, *settings: str) -> dict[str, Any]:
        learned, pyramid = ("steps", "aspect", "response", "_squared_effort"), self._pyramid
        return {
            "settings": {n: getattr(self, n) for n in ("actuators", "features", *settings)},
            "learned": {name: getattr(self, name) for name in learned},
            "pyramid": pyramid and [pyramid.mean, pyramid.spread, pyramid.sizes, pyramid.colour],
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        dynamics = cls(**state["settings"])
        vars(dynamics).update(state["learned"])
        dynamics._pyramid = state["pyramid"] and Pyramid(dynamics.features, *state["pyramid"])
        return dynamics


def usable_steps(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each step has a frame that isn't blank at both ends."""
    blank = np.array([is_blank(frame) for frame in frames])
    return ~(blank[:-1] | blank[1:])
