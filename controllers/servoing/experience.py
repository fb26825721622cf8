"""Sufficient statistics of an episode for fitted Q-iteration."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from controllers.servoing.law import Law
from controllers.servoing.weights import Weights
from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.frames import is_blank


@dataclass(frozen=True)
class Experience:
    """Q is linear in its weights, so a frame enters only through one matrix G for each weight.

    Attributes:
        by_channel: (T + 1, levels × channels, m + 1, m + 1).
        by_cell: (T + 1, cells with any weight, m + 1, m + 1).
        efforts: (T, m).
        costs: (T,).
        seen: (T + 1,) whether the target was found.
        terminated: whether the plant ended the episode.
    """

    by_channel: np.ndarray
    by_cell: np.ndarray
    efforts: Array
    costs: Array
    seen: np.ndarray
    terminated: bool

    @property
    def usable_steps(self) -> np.ndarray:
        """The steps with the target in sight at both ends, and no final penalty in their cost."""
        return np.flatnonzero((self.seen[:-1] & self.seen[1:])[: len(self.costs) - self.terminated])


def summarise(episode: Episode, law: Law, prior: Weights) -> Experience:
    """Replay an episode with rewards, and split each frame's G under `prior` into its parts."""
    pyramid, side = law.dynamics.pyramid, len(law.dynamics.actuators) + 1
    window = torch.tensor(prior.cells).float().flatten()
    positions = pyramid.covers @ window
    used = positions.nonzero()[:, 0]
    counts = torch.tensor(pyramid.counts)
    levels = torch.eye(len(counts)).float().repeat_interleave(counts, 1)
    to_levels = (levels * positions)[:, used]
    to_cells = (pyramid.covers * window)[used].T[window > 0]

    by_channel = window.new_zeros(len(episode) + 1, prior.channels.size, side, side)
    by_cell = window.new_zeros(len(episode) + 1, len(to_cells), side, side)
    seen, tracker = np.zeros(len(episode) + 1, dtype=bool), None
    efforts, costs = law.dynamics.delayed_efforts(episode), -np.asarray(episode.rewards)
    for t, frame, goal in replay(episode, law.dynamics):
        if tracker is None or tracker.goal is not goal:
            tracker = law.tracker(goal, prior)
        detection = tracker.follow(frame, pyramid.encode(frame), efforts[t - 1] * (t > 0))
        seen[t], terms = detection.found, law.terms(detection, used)
        products = terms[:, :, None] * terms[:, None]
        by_channel[t] = torch.tensordot(to_levels, products, 1).movedim(-1, 1).flatten(0, 1)
        by_cell[t] = torch.tensordot(to_cells, products.sum(-1), 1)
    return Experience(by_channel.numpy(), by_cell.numpy(), efforts, costs, seen, episode.terminated)


def replay(
    episode: Episode, dynamics: CameraDynamics, stride: int = 1
) -> Iterator[tuple[int, np.ndarray, Tensor]]:
    """The time, the frame and the goal's maps of every `stride`th frame that isn't blank."""
    images, goals = episode.observations["image"], episode.observations["goal"]
    for t in range(0, len(images), stride):
        if t == 0 or not np.array_equal(goals[t], goals[t - stride]):
            goal = dynamics.pyramid.encode(dynamics.read("The goal", goals[t]))
        if not is_blank(frame := dynamics.read("The image", images[t])):
            yield t, frame, goal
