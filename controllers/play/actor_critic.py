"""A goal-conditioned actor, which is an inverse model, and its critic."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.perceptron import initial_layers, perceptron
from mbrl.vision.objects.contact import (
    MOMENTS,
    OBJECT,
    OBJECT_STEP,
    ROBOT,
    ROBOT_STEP,
    ContactDynamics,
    Step,
    columns,
    direction,
    turned,
)

DISCOUNT = 0.95
NEAR = 0.35  # [radii] from the goal, where a step costs half of what it does far away
EPISTEMIC_COST = 1.0  # [steps] for each radius of the object's epistemic standard deviation
WIDTH = 96


def cost(states: np.ndarray, goals: np.ndarray) -> Array:
    """(n,), from 0 at the goal to 1, so that a value counts the steps to go."""
    squares = np.abs(goals - states[:, OBJECT]) ** 2
    return squares / (squares + NEAR**2)


@dataclass
class GoalActorCritic(Saveable, kind="PlaySkill"):
    """Two networks on states (n, 8) and the places (n,) where goals have the object.

    Attributes:
        inverse, value: each a `perceptron` with two hidden layers.
        goal_distance: how far away its training goals are, at most [radii].
    """

    model: ContactDynamics
    inverse: list[Tensor]
    value: list[Tensor]
    goal_distance: float = 1.0

    @classmethod
    def untrained(cls, model: ContactDynamics, rng: np.random.Generator) -> Self:
        inputs = features(np.zeros((1, 8), complex), np.zeros(1, complex))[0].shape[1]
        inverse = initial_layers([inputs, WIDTH, WIDTH, len(model.spread) + 2], rng, gain=1.5)
        return cls(model, inverse, initial_layers([inputs, WIDTH, WIDTH, 1], rng, gain=1.5))

    def actions(self, states: np.ndarray, goals: np.ndarray) -> Array:
        """(n, m): the inverse model's."""
        x, offsets, axes = self.inputs(states, goals)
        return self.propose(x, offsets, axes).numpy().astype(float).clip(-1, 1)

    def inputs(self, states: np.ndarray, goals: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """What `propose` takes: features, and the actions (n, m) and (n, m + 2, m) that it mixes.

        The first holds still. Of the others, two step towards the goal and across that way.
        """
        x, heading = features(states, goals)
        gains, spread = self.model.gains[-2:], self.model.spread
        gains = gains * np.linalg.norm(spread) / (np.linalg.norm(gains) + 1e-9)
        axes = np.empty((len(x), len(spread) + 2, len(spread)), np.float32)
        axes[:, 0], axes[:, 1] = columns(heading) @ gains, columns(1j * heading) @ gains
        axes[:, 2:] = spread.T
        return x, torch.tensor(self.model.action(states)).float(), torch.from_numpy(axes)

    def propose(self, x: Tensor, offsets: Tensor, axes: Tensor) -> Tensor:
        return offsets + (perceptron(self.inverse, x)[..., None] * axes).sum(1)

    def values(self, states: np.ndarray, goals: np.ndarray) -> Array:
        """(n,): the discounted cost to come."""
        return self.estimate(features(states, goals)[0]).numpy().clip(0, 1 / (1 - DISCOUNT))

    def estimate(self, x: Tensor) -> Tensor:
        return perceptron(self.value, x)[:, 0] / (1 - DISCOUNT) / 2

    def sample_goals(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(n,): places within `goal_distance`, and in the area where objects have been pushed."""
        distances = self.goal_distance * rng.random(len(states))
        ways = distances * np.exp(2j * np.pi * rng.random(len(states)))
        return columns(states[:, OBJECT] + ways).clip(*self.model.area) @ [1, 1j]

    def q_values(self, step: Step, goals: np.ndarray) -> Array:
        """(n,): the cost of predicted steps, and of all after them."""
        later = DISCOUNT * self.values(step.states, goals)
        return cost(step.states, goals) + EPISTEMIC_COST * step.epistemic + later

    def state(self) -> dict[str, Any]:
        state = super().state()
        state["horizon"] = state.pop("goal_distance")  # its key in files
        return state

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        return cls(goal_distance=state.pop("horizon"), **state)


def features(states: np.ndarray, goals: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Rows of float32, in a frame that points from the object to its goal, and that direction."""
    way = goals - states[:, OBJECT]
    heading, distance = direction(way), np.abs(way)
    back = heading.conj()
    robot = (states[:, ROBOT] - states[:, OBJECT]) * back
    gap = np.abs(robot)
    x = columns(
        distance / 3 - 1,
        4 / (1 + 2 * distance) - 1,
        robot * (3 / (2 + gap)),
        6 / (1 + gap) - 2,
        turned(states[:, MOMENTS], back),
        states[:, [ROBOT_STEP, OBJECT_STEP]] * back[:, None],
        heading * 0.5,
        states[:, OBJECT] / 6,
    )
    return torch.from_numpy(x.clip(-6, 6).astype(np.float32)), heading
