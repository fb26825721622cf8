"""The policy: scores grasps on the object, and takes the best."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from controllers.grasping.adversaries import Adversary
from controllers.grasping.network import PUSHES, GraspNetwork
from mbrl.core.devices import device_or_cpu
from mbrl.core.errors import Array, InputError, check_names
from mbrl.optim.sampling import CrossEntropy
from mbrl.policies.base import UNREADABLE, NoDecision, Policy, Status
from mbrl.system.actuators import Actuators
from mbrl.vision.crops import SIDE, relief, rotated_crops

LIMITS = {"right": (-1.0, 1.0), "down": (-1.0, 1.0), "angle": (-np.pi / 2, np.pi / 2)}
LIMITS |= {f"push_{axis}": (-1.0, 1.0) for axis in "xyz"}
ON_OBJECT = 0.3  # the least relief of a pixel that is grasped
CROP = 1.5  # the fine crop's width, in the gripper's openings
SHIFT, TURN = 0.1, 0.15  # the spread of the local search: in openings, and [rad]
NOTHING = Status(False, "the image shows nothing to grasp", halt=True)


@dataclass(eq=False)
class GraspPolicy(Policy, kind="GraspPolicy"):
    """Gives (right, down, angle, 0, 0, 0): the grasp with the highest expected reward.

    That is P(lift) (1 − α P(lost)), under a push in any of the six directions. The cross-entropy
    method refines the best of some random grasps on the object's pixels. Once the object is held
    the grasp stays, and an `adversary` may push.

    Attributes:
        rounds: how many grasps it scores at random, and in each refinement. Few make it explore.
        adversary: it isn't saved.
    """

    network: GraspNetwork
    sees: str
    opening: float
    alpha: float
    rounds: tuple[int, ...] = (512, 128)
    seed: int = 0
    device: str = "cpu"
    adversary: Adversary | None = None

    def __post_init__(self) -> None:
        super().__init__(Actuators(LIMITS))
        self._grasp = np.zeros(3)

    def decide(self, observation: Any) -> Array:
        image = image_of(observation, self.sees)
        if np.any(observation.get("held", False)):
            name = self.adversary and self.adversary(observation, self._grasp.copy())
            check_names("the adversary's pushes", [name] if name else [], PUSHES)
            return np.append(self._grasp, PUSHES[name] if name else np.zeros(3))
        if not np.isfinite(image).all():
            raise NoDecision(UNREADABLE)
        self._grasp = self._search(relief(image).to(self.device))
        return np.append(self._grasp, np.zeros(3))

    def state(self) -> dict[str, Any]:
        return super().state() | {"adversary": None}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "GraspPolicy":
        state["device"] = device_or_cpu(state["device"])
        return cls(**state)

    def _search(self, image: Tensor) -> Array:
        pixels = torch.argwhere(image > ON_OBJECT).numpy(force=True)[:, ::-1]
        if not len(pixels):
            raise NoDecision(NOTHING)
        rng = np.random.default_rng(self.seed)
        places = rng.choice(pixels, self.rounds[0]) + rng.random((self.rounds[0], 2))
        grasps = np.column_stack([places * 2 / SIDE - 1, rng.uniform(0, np.pi, len(places))])
        best = grasps[np.argmax(self._rewards(image, grasps))]
        for count in self.rounds[1:]:
            best = self._refined(image, best, count)
        *place, angle = best
        return np.array([*place, (angle + np.pi / 2) % np.pi - np.pi / 2])

    def _refined(self, image: Tensor, grasp: Array, count: int) -> Array:
        spread = np.array([SHIFT * self.opening, SHIFT * self.opening, TURN])
        search = CrossEntropy(count // 2, iterations=2, seed=self.seed)
        found = search.minimize(lambda x: -self._rewards(image, grasp + spread * x), np.zeros(3))
        return grasp + spread * found.x

    def _rewards(self, image: Tensor, grasps: Array) -> Array:
        chances = self.network.chances(grasp_crops(image, grasps, self.opening))
        return chances[:, 0] * (1 - self.alpha * chances[:, 1:].mean(1))


def image_of(observation: Any, sees: str) -> Any:
    if not isinstance(observation, Mapping) or sees not in observation:
        raise InputError(f"An observation must be a dict with the image under {sees!r}.")
    return observation[sees]


def grasp_crops(image: Tensor, grasps: Array, opening: float) -> Tensor:
    """What the networks read of each of `grasps` (n, 3), in a `relief`."""
    return rotated_crops(image, torch.tensor(grasps).to(image), CROP * opening)
