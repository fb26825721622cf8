"""A Panda reaches for a block, or picks it up and places it, from states or from an RGB-D image."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, as_count, as_positive, check_names
from mbrl.envs.base import Outcome, Simulation
from mbrl.envs.bullet.panda import FINGERS, WIDEST, Panda
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import Camera, downwards
from mbrl.envs.graphics.raster import Mesh
from mbrl.envs.graphics.shapes import SHAPES, prism
from mbrl.system.spec import SystemSpec

DT, RATE = 0.1, 80.0  # of control [s], and of the simulation [Hz]
STRIDE = np.array([0.05, 0.05, 0.05, 0.2])  # the longest command in x, y, z [m] and yaw [rad]
LOW, HIGH = np.array([[-0.2, -0.2, 0.012, -0.9], [0.2, 0.2, 0.3, 0.9]])  # of the hand's pose
SIDE, SPREAD = 0.04, 0.15  # the block's edge, and how far from the middle it may lie in x and y [m]
CAMERA = Camera.looking_at([0, 0, 0.04], [0.5, 0, 0.6], fov=34)
NEAR, FAR = 0.3, 1.1  # the depths [m] that read 0 and 255
HAND, ACTIONS = ("x", "y", "z", "yaw", "gap"), ("dx", "dy", "dz", "dyaw", "grip")
READINGS = np.array([[-0.22, -0.22, 0, -1, 0], [0.22, 0.22, 0.32, 1, WIDEST]])  # the hand's range


class PandaTask(Simulation):
    """The hand points down, and moves through inverse kinematics ten times a second.

    Each action is in [−1, 1]. `dx`, `dy` and `dz` command a move of up to 5 cm, and `dyaw` a turn
    of up to 0.2 rad. `grip` commands the fingers' gap, from closed to 8 cm. The block, a cube of
    4 cm, starts anywhere in 30 × 30 cm at any yaw. An episode succeeds if at its last step
    `info["distance"]` [m] is within the tolerance.

    Args:
        observation: "state", the vector that `system_spec` names; or "rgbd", a dict of the `hand`'s
            own five states and the image `rgbd` (size, size, 4) of a fixed camera. Its last
            channel is the depth, from 0 at 0.3 m to 255 at 1.1 m.
        size: the image's side [pixels].
        tolerance: [m].
        steps: an episode's length.
    """

    scene: ClassVar[tuple[str, ...]]  # the names of the states beyond the hand's
    context: ClassVar[tuple[str, ...]] = ()  # those that no action moves
    length: ClassVar[int]
    density: ClassVar[float]  # of the block [kg/m³]; with 0 it is fixed

    def __init__(
        self,
        observation: str = "state",
        size: int = 32,
        tolerance: float = 0.05,
        steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(DT, render_mode)
        check_names("`observation`", [observation], ["state", "rgbd"])
        self.sees, self.size = observation == "rgbd", as_count("size", size)
        self.tolerance = as_positive("tolerance", tolerance)
        self.steps, self.dt = as_count("steps", self.length if steps is None else steps), DT
        self.table = Table(RATE)
        self.panda = Panda(self.table)
        self.block = self.table.add(SHAPES["cube"], [0.1, 0.3, 0.9], density=self.density)
        self.action_space = gym.spaces.Box(-1, 1, (len(ACTIONS),), np.float32)
        if self.sees:
            hand = gym.spaces.Box(*READINGS, dtype=np.float64)
            image = gym.spaces.Box(0, 255, (size, size, 4), np.uint8)
            self.observation_space = gym.spaces.Dict(hand=hand, rgbd=image)
        else:
            states, limits = HAND + self.scene, dict.fromkeys(ACTIONS, (-1, 1))
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(states),), np.float64)
            self.system_spec = SystemSpec(states, limits, DT, context=self.context)
        self._step = 0

    @abstractmethod
    def _judge(self, hand: Array, block: Array) -> tuple[list[float], float, float]:
        """From the hand's states and the block's centre: `scene`, the distance and the reward."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # With the block out of the way PyBullet forgets its contacts, so that a seed repeats.
        self.table.world.resetBasePositionAndOrientation(self.block, [2, 2, 2], [0, 0, 0, 1])
        self.table.world.performCollisionDetection()
        self._arrange()
        self._step = 0
        observation, _, distance = self._observe()
        return observation, {"distance": distance}

    def step(self, action: Any) -> Outcome:
        action = self._clipped(action)
        pose = (self._hand[:4] + STRIDE * action[:4]).clip(LOW, HIGH)
        self.panda.aim(pose[:3], downwards(pose[3]))
        self.panda.grip(WIDEST * (action[4] + 1) / 2)
        self.table.advance(DT)
        self._step += 1
        observation, reward, distance = self._observe()
        info = {"distance": distance, "is_success": distance <= self.tolerance}
        return observation, reward, False, self._step >= self.steps, info

    def picture(self) -> np.ndarray:
        camera = Camera.looking_at([-0.15, 0, 0.22], [0.75, -0.85, 0.7], fov=36)
        return self.table.view(camera, 320, 320, samples=2).image

    def close(self) -> None:
        self.table.close()

    def _arrange(self) -> None:
        draw = self.np_random.uniform
        self.panda.place(draw([-0.05, -0.05, 0.15], [0.05, 0.05, 0.2]), downwards())
        x, y = draw(-SPREAD, SPREAD, 2)
        self.table.place(self.block, x, y, draw(-np.pi, np.pi))

    def _observe(self) -> tuple[Any, float, float]:
        position, axes = self.panda.hand()
        self._hand = np.array([*position, np.arctan2(axes[1, 0], axes[0, 0]), self.panda.gap()])
        origin, self._block_axes = self.table.pose(self.block)
        scene, distance, reward = self._judge(
            self._hand, origin + self._block_axes[:, 2] * SIDE / 2
        )
        if not self.sees:
            return np.append(self._hand, scene), reward, distance
        view = self.table.view(CAMERA, self.size, self.size)
        depth = (255 * (view.depth - NEAR) / (FAR - NEAR)).clip(0, 255).round().astype(np.uint8)
        seen = {"hand": self._hand.clip(*READINGS), "rgbd": np.dstack([view.image, depth])}
        return seen, reward, distance


class PandaReach(PandaTask):
    """Bring the point between the fingertips to 4 cm above a fixed block, for −distance a step."""

    scene = context = "goal_x", "goal_y", "goal_z"
    length, density = 25, 0.0

    def _judge(self, hand: Array, block: Array) -> tuple[list[float], float, float]:
        goal = block + np.array([0, 0, SIDE / 2 + 0.04])
        distance = float(np.linalg.norm(hand[:3] - goal))
        return goal.tolist(), distance, -distance


class PandaPickAndPlace(PandaTask):
    """Bring the block's centre to a green marker, 10 to 20 cm high over the same 30 × 30 cm.

    With near(d) = 1 − tanh(d / 0.2 m), the reward is near(fingertips to block), and while both
    fingers squeeze the block 1 + near(block to goal) more.
    """

    scene = (
        *(f"{name}_{axis}" for name in ("to_block", "block_to_goal") for axis in "xyz"),
        *("block_sin", "block_cos", "held"),  # of four times its yaw from the hand's
    )
    length, density = 50, 700.0

    def _arrange(self) -> None:
        super()._arrange()
        self.goal = self.np_random.uniform([-SPREAD, -SPREAD, 0.1], [SPREAD, SPREAD, 0.2])
        marker = prism(0.015, 0.024, 6) - [0, 0, 0.012] + self.goal
        # As a part of the table it is drawn, and nothing collides with it.
        self.table.meshes[self.table.body, -1] = [Mesh.of([marker], [0.1, 0.8, 0.2])]

    def _judge(self, hand: Array, block: Array) -> tuple[list[float], float, float]:
        held = self._held(hand[3])
        gaps = np.array([block - hand[:3], self.goal - block])
        distances = np.linalg.norm(gaps, axis=1)
        near = 1 - np.tanh(distances / 0.2)
        turn = 4 * (np.arctan2(self._block_axes[1, 0], self._block_axes[0, 0]) - hand[3])
        scene = [*gaps.ravel(), np.sin(turn), np.cos(turn), held]
        return scene, float(distances[1]), float(near[0] + held * (1 + near[1]))

    def _held(self, yaw: float) -> bool:
        """Whether the fingers press from opposite sides. To lean on the block is not to hold it."""
        across = downwards(yaw)[:, 1]
        contacts = self.table.world.getContactPoints(self.panda.body, self.block)
        normals = [point[7] for point in contacts if point[3] in FINGERS and point[9] > 0]
        return {-1, 1} <= {round(np.dot(normal, across)) for normal in normals}
